package main

import (
	"encoding/json"

	"github.com/spf13/cobra"

	"github.com/meshmail/meshmail/mesh/admin"
	"github.com/meshmail/meshmail/mesh/artifact"
	"github.com/meshmail/meshmail/mesh/observe"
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

// runsTool is the action of a command that only runs a tool. Its arguments are those of toolArgs.
func (s *settings) runsTool(tool, target string, flags ...string) func(*cobra.Command, []string) error {
	return s.action(func(cmd *cobra.Command, _ []string) error { return s.show(cmd, tool, toolArgs(cmd, target, flags...)) })
}

// toolArgs returns a tool's arguments: the command's first argument under the key target,
// unless that is empty, and each of the flags that was given under its own name.
func toolArgs(cmd *cobra.Command, target string, flags ...string) client.Args {
	args := client.Args{}
	if target != "" {
		args[target] = cmd.Flags().Arg(0)
	}
	for _, name := range flags {
		switch f := cmd.Flags().Lookup(name); {
		case !f.Changed:
		case f.Value.Type() == "string":
			args[name] = f.Value.String()
		case f.Value.Type() == "stringSlice":
			args[name], _ = cmd.Flags().GetStringSlice(name)
		case f.Value.Type() == "duration":
			d, _ := cmd.Flags().GetDuration(name)
			args[name+"Seconds"] = d.Seconds()
		default:
			args[name] = json.RawMessage(f.Value.String())
		}
	}
	return args
}

// operate runs do as the operator of a space.
func (s *settings) operate(cmd *cobra.Command, space string, do func(*admin.Operator) error) error {
	cfg := s.Config
	cfg.Space = space
	op, err := sidecar.Operate(cmd.Context(), cfg)
	if err != nil {
		return err
	}
	defer op.Close()
	return do(op)
}

// observe runs do with all that the settings may see of the space.
func (s *settings) observe(cmd *cobra.Command, do func(*observe.Observer) error) error {
	o, err := sidecar.Observe(cmd.Context(), s.Config)
	if err != nil {
		return err
	}
	defer o.Close()
	if err := do(o); cmd.Context().Err() == nil {
		return err
	}
	return nil // Ctrl-C is the usual end
}

// withArtifacts streams straight to and from the broker, past any running sidecar.
func (s *settings) withArtifacts(cmd *cobra.Command, do func(*artifact.Store) error) error {
	agent, err := sidecar.OpenWithoutName(cmd.Context(), s.Config)
	if err != nil {
		return err
	}
	defer agent.Close()
	return do(agent.Artifacts)
}
