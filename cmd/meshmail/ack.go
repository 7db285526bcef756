package main

import (
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/client"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

func ackCommand(s *settings) *cobra.Command {
	return s.prints(&cobra.Command{
		Use: "ack ID...", Short: "Clear messages that an earlier inbox showed", Args: takes(1, math.MaxInt),
		Example: `  meshmail ack 1x9k2m0p4q7ab 0c3v8n5w1z6de`,
		RunE: s.action(func(cmd *cobra.Command, ids []string) error {
			return s.oneShot(cmd, false, func(c *client.Client) error {
				acked, err := c.Ack(cmd.Context(), ids...)
				if err != nil {
					return err
				}
				if err := s.print(cmd, "Cleared "+framing.Plural(len(acked), "message")+".", protocol.AckResult{Acked: acked}); err != nil {
					return err
				}
				var left []string
				for _, id := range ids {
					if !slices.Contains(acked, id) {
						left = append(left, message.Quote(id))
					}
				}
				if len(left) > 0 {
					return fmt.Errorf("not cleared, because no inbox of %s showed it: %s", s.Agent, strings.Join(left, ", "))
				}
				return nil
			})
		}),
	})
}
