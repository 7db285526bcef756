package main

import (
	"encoding/json"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/client"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

// sending completes one of the four commands that take a target and a text.
// args returns the tool's arguments but for the text and the key.
func (s *settings) sending(cmd *cobra.Command, tool string, args func(target string) client.Args) *cobra.Command {
	wait := cmd.Flags().Duration("wait", 0, "wait up to `TIME` for the reply, and print it")
	cmd.Flags().String("key", "", "send nothing new if `KEY` was used within the hour")
	files := cmd.Flags().StringArray("attach", nil, "attach `FILE`, or the artifact with that id; repeatable")
	cmd.Long = cmd.Short + ". A TEXT of - is read from standard input."
	cmd.Args = takes(2, 2)
	cmd.RunE = s.action(func(cmd *cobra.Command, words []string) error {
		text, err := textOf(cmd, words[1])
		if err != nil {
			return err
		}
		all := withFlags(cmd, args(words[0]), "key")
		if all["text"] = text; len(*files) > 0 {
			if all["attachments"], err = s.attach(cmd, *files); err != nil {
				return err
			}
		}
		return s.visit(cmd, false, func(c *client.Client) error {
			result, err := s.call(cmd, c, tool, all)
			if err != nil {
				return err
			}
			if *wait <= 0 {
				return s.print(cmd, result.Text, result.Data)
			}
			return s.awaitReply(cmd, c, result, *wait)
		})
	})
	return s.prints(cmd)
}

func textOf(cmd *cobra.Command, arg string) (string, error) {
	if arg == "-" {
		data, err := io.ReadAll(io.LimitReader(cmd.InOrStdin(), message.MaxText+1))
		if err != nil {
			return "", err
		}
		arg = string(data)
	}
	return arg, message.CheckText(arg)
}

// awaitReply prints the first reply to what was sent, and clears it once it is printed.
func (s *settings) awaitReply(cmd *cobra.Command, c *client.Client, sent protocol.CallResult, wait time.Duration) error {
	ctx := cmd.Context()
	var data map[string]any
	if err := json.Unmarshal(sent.Data, &data); err != nil {
		return err
	}
	cmd.PrintErrln(sent.Text)
	if data["kind"] == string(message.Channel) {
		// Only a member hears the answers, and one may have come already.
		if _, err := c.Call(ctx, "mesh_join", client.Args{"channel": data["to"]}); err != nil {
			return err
		}
	}
	// The largest budget holds the longest message, bar one made of line breaks or controls.
	read := protocol.Read{ReplyTo: fmt.Sprint(data["id"]), WaitMs: wait.Milliseconds(), Limit: 1, Budget: message.MaxBudget}
	for {
		answer, err := c.Read(ctx, read)
		if err != nil {
			return err
		}
		data["shown"], data["held"] = answer.Shown, answer.Held
		if len(answer.Shown) > 0 || s.json {
			if err := s.print(cmd, answer.Text, data); err != nil {
				return err
			}
		}
		if len(answer.Shown) == 0 {
			return fmt.Errorf("no reply to %s within %s; it will come as mail", read.ReplyTo, wait)
		}
		reply := answer.Shown[0]
		if _, err := c.Ack(ctx, reply.ID); err != nil {
			return err
		}
		switch {
		case reply.Part != nil && reply.Part.End < reply.Part.Total:
		case reply.Outcome != "" && reply.Outcome != message.Done:
			return fmt.Errorf("request %s ended as %s", read.ReplyTo, reply.Outcome)
		default:
			return nil
		}
	}
}
