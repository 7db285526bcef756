package main

import (
	"encoding/json"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/sidecar"
	"github.com/meshmail/meshmail/sidecar/client"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

// oneShot runs do against the agent's sidecar. reads says whether it leases mail.
func (s *settings) oneShot(cmd *cobra.Command, reads bool, do func(*client.Client) error) error {
	if reads {
		sidecar.StoreLeftReminder(cmd.Context(), s.Config)
	}
	c, leave, err := sidecar.OneShot(cmd.Context(), s.Config, reads)
	if err != nil {
		return err
	}
	defer leave()
	return do(c)
}

// budget returns the budget that was asked for, or zero for the running sidecar's own.
func (s *settings) budget(cmd *cobra.Command) int {
	if cmd.Flags().Changed("budget") {
		return s.Budget
	}
	return 0
}

func (s *settings) call(cmd *cobra.Command, c *client.Client, tool string, args any) (protocol.CallResult, error) {
	raw, err := json.Marshal(args)
	if err != nil {
		return protocol.CallResult{}, err
	}
	return c.CallRaw(cmd.Context(), protocol.Call{Name: tool, Arguments: raw, Budget: s.budget(cmd), Depth: s.Depth})
}

// show runs one tool and prints its result.
func (s *settings) show(cmd *cobra.Command, tool string, args any) error {
	return s.oneShot(cmd, tool == "mesh_inbox", func(c *client.Client) error {
		result, err := s.call(cmd, c, tool, args)
		if err != nil {
			return err
		}
		return s.print(cmd, result.Text, result.Data)
	})
}

// print writes the text, or with --json the data.
func (s *settings) print(cmd *cobra.Command, text string, data any) error {
	if s.json {
		encoded, err := json.Marshal(data)
		if err != nil {
			return err
		}
		text = framing.JSON(encoded)
	}
	// A full pipe must not keep an interrupted command alive, with whatever it has leased.
	printed := make(chan error, 1)
	go func() {
		_, err := fmt.Fprintln(cmd.OutOrStdout(), text)
		printed <- err
	}()
	select {
	case err := <-printed:
		return err
	case <-cmd.Context().Done():
	}
	select {
	case err := <-printed: // such as the report of an interrupted run
		return err
	case <-time.After(time.Second):
		return cmd.Context().Err()
	}
}

// prints gives a command the --json flag.
func (s *settings) prints(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&s.json, "json", false, "print the data as JSON")
	if cmd.ValidArgsFunction == nil {
		cmd.ValidArgsFunction = cobra.NoFileCompletions
	}
	return cmd
}

// withFlags adds to args each of the named flags that was given, under the same name.
func withFlags(cmd *cobra.Command, args client.Args, names ...string) client.Args {
	for _, name := range names {
		switch f := cmd.Flags().Lookup(name); {
		case !f.Changed:
		case f.Value.Type() == "string":
			args[name] = f.Value.String()
		case f.Value.Type() == "stringSlice":
			args[name], _ = cmd.Flags().GetStringSlice(name)
		default:
			args[name] = json.RawMessage(f.Value.String())
		}
	}
	return args
}
