package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/meshmail/meshmail/sidecar/protocol"
)

func callCommand(s *settings) *cobra.Command {
	return s.prints(&cobra.Command{
		Use: "call TOOL [JSON]", Short: "Call any tool", Args: takes(1, 2), ValidArgsFunction: first(completeTools),
		Long: "Call any tool with its arguments as a JSON object. A JSON of - is read from standard input.",
		Example: `  meshmail call mesh_roster
  meshmail call mesh_dm '{"to": "bob", "text": "Hello"}'`,
		RunE: s.action(func(cmd *cobra.Command, args []string) (err error) {
			text := []byte("{}")
			if len(args) > 1 {
				text = []byte(args[1])
			}
			if string(text) == "-" {
				if text, err = io.ReadAll(io.LimitReader(cmd.InOrStdin(), protocol.MaxLine)); err != nil {
					return err
				}
			}
			var raw json.RawMessage
			if err := json.Unmarshal(bytes.TrimPrefix(text, []byte("\ufeff")), &raw); err != nil {
				return usage{fmt.Errorf("the arguments are not JSON in UTF-8: %w", err)}
			}
			return s.show(cmd, args[0], raw)
		}),
	})
}
