package main

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/meshmail/meshmail/sidecar/hosts"
	"github.com/meshmail/meshmail/sidecar/mcpserver"
)

func mcpCommand(s *settings) *cobra.Command {
	return &cobra.Command{
		Use: "mcp", Short: "Serve MCP on standard input and output", Args: takes(0, 0), Example: "  meshmail mcp --role reviewer",
		Long: `Serve MCP on standard input and output, and JSON-RPC as "sidecar" does. Without
--as, the agent takes its host's name with the lowest free number: claude, claude-2,
or claude-FOLDER in a linked git worktree. A one-shot run takes a passing name.`,
		RunE: s.action(func(cmd *cobra.Command, _ []string) error {
			prepareToStay()
			ctx := cmd.Context()
			if !cmd.Flags().Changed("as") {
				s.Agent = ""
			}
			// Nothing can interrupt a read of standard input, so a signal is awaited beside it.
			windows, ended := make(chan *hosts.Window, 1), make(chan error, 1)
			go func() { ended <- s.serveMCP(ctx, windows, s.withVariables(cmd)) }()
			var err error
			select {
			case err = <-ended:
			case <-ctx.Done():
			}
			select {
			case window := <-windows:
				window.Close()
			default:
			}
			if errors.Is(err, io.EOF) {
				return nil
			}
			return err
		}),
	}
}

func (s *settings) serveMCP(ctx context.Context, windows chan<- *hosts.Window, configure hosts.Configure) error {
	std := openStdio()
	server, client, err := mcpserver.New(std, std.Writer.(*os.File))
	if err != nil {
		return err
	}
	window, err := hosts.OpenWindow(ctx, s.Config, s.creds, client, server, configure)
	if err != nil {
		return err
	}
	windows <- window
	return server.Serve(ctx, window, window.Instructions(), window.Version(version()))
}
