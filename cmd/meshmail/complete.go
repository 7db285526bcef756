package main

import (
	"encoding/json"
	"errors"
	"slices"

	"github.com/spf13/cobra"

	"github.com/meshmail/meshmail/sidecar/client"
	"github.com/meshmail/meshmail/tools/meshtools"
)

// first completes only a command's first argument.
func first(complete cobra.CompletionFunc) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
		if len(args) > 0 {
			return nil, cobra.ShellCompDirectiveNoFileComp
		}
		return complete(cmd, args, typed)
	}
}

func oneOf(cmd *cobra.Command, flag string, words ...string) {
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(words, cobra.ShellCompDirectiveNoFileComp))
}

func completeTools(*cobra.Command, []string, string) (names []string, _ cobra.ShellCompDirective) {
	for _, t := range meshtools.Registry {
		names = append(names, cobra.CompletionWithDesc(t.Name, t.Title))
	}
	return names, cobra.ShellCompDirectiveNoFileComp
}

func (s *settings) completeAgents(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	if s.resolve(cmd) != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return s.Home.Agents(s.Space), cobra.ShellCompDirectiveNoFileComp
}

func (s *settings) completeSpaces(cmd *cobra.Command, _ []string, _ string) ([]string, cobra.ShellCompDirective) {
	if s.resolve(cmd) != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	return s.Home.Spaces(), cobra.ShellCompDirectiveNoFileComp
}

// completeChannels asks only if that starts no broker and creates no agent.
func (s *settings) completeChannels(cmd *cobra.Command, _ []string, _ string) (names []string, _ cobra.ShellCompDirective) {
	agents, directive := s.completeAgents(cmd, nil, "")
	if _, up := s.Home.Broker(s.Program).Running(); !up || !slices.Contains(agents, s.Agent) {
		return nil, directive
	}
	s.Join, s.Roles = nil, nil
	var data struct{ Channels []struct{ Name string } }
	_ = s.oneShot(cmd, false, func(c *client.Client) error {
		result, err := c.Call(cmd.Context(), "mesh_channels", nil)
		return errors.Join(err, json.Unmarshal(result.Data, &data))
	})
	for _, ch := range data.Channels {
		names = append(names, ch.Name)
	}
	return names, directive
}

var anyFile = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault)
