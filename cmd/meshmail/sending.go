package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/mesh/task"
	"github.com/meshmail/meshmail/sidecar"
	"github.com/meshmail/meshmail/sidecar/client"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

// sending completes one of the four commands that take a target and a text.
// target and flags are as in toolArgs.
func (s *settings) sending(cmd *cobra.Command, tool, target string, flags ...string) *cobra.Command {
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
		all := toolArgs(cmd, target, append(flags, "key")...)
		if all["text"] = text; len(*files) > 0 {
			if all["attachments"], err = s.attach(cmd, *files); err != nil {
				return err
			}
		}
		return s.oneShot(cmd, false, func(c *client.Client) error {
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
	waiting, cut := context.WithCancelCause(ctx)
	defer cut(nil)
	if data["kind"] == string(message.Anycast) {
		defer s.cutWait(waiting, fmt.Sprint(data["to"]), read.ReplyTo, cut).Stop()
	}
	// Only the first read can be cut short: the later ones fetch the rest of a reply that has come.
	for reading := waiting; ; reading = ctx {
		answer, err := c.Read(reading, read)
		if ended, ok := errors.AsType[*task.EndedError](context.Cause(reading)); ok && len(answer.Shown) == 0 {
			return s.printEnding(cmd, ended, data)
		} else if err != nil {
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
			return &task.EndedError{ID: read.ReplyTo, Outcome: reply.Outcome}
		default:
			return nil
		}
	}
}

// cutWait runs task.Client.CutWait on a connection of its own, since the read may be in a running sidecar.
func (s *settings) cutWait(ctx context.Context, role, id string, cut context.CancelCauseFunc) *time.Timer {
	cfg := s.Config
	return time.AfterFunc(task.CutWaitAfter, func() {
		if own, err := sidecar.OpenWithoutName(ctx, cfg); err == nil { // or else the wait keeps its own limit
			defer own.Close()
			own.Conn.Tasks.CutWait(ctx, role, id, cut)
		}
	})
}

// printEnding reports an ending that the wait's read did not get. Any mail is left to the reader that has it.
func (s *settings) printEnding(cmd *cobra.Command, ended *task.EndedError, data map[string]any) (err error) {
	answer := message.Answer{Shown: []message.Item{}}
	if ended.Mail.ID != "" {
		answer = framing.Inbox(message.Selection{Ranks: [][]message.Item{{ended.Mail}}, Budget: message.MaxBudget, Now: time.Now()})
	}
	if data["shown"], data["held"], data["outcome"] = answer.Shown, answer.Held, ended.Outcome; len(answer.Shown) > 0 || s.json {
		err = s.print(cmd, answer.Text, data)
	}
	if err == nil && ended.Outcome != message.Done {
		return ended
	}
	return err
}
