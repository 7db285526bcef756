package main

import (
	"fmt"
	"io"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"sync"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/meshmail/meshmail/sidecar"
)

func sidecarCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use: "sidecar", Short: "Hold a name and serve JSON-RPC for it", Args: takes(0, 0),
		Long: `Hold a name and serve JSON-RPC 2.0 for it on a Unix socket, whose path is the
first line of output. Other commands under the same name go through it.`,
		Example: `  meshmail sidecar --as bob --role reviewer --join general
  echo '{"jsonrpc":"2.0","id":1,"method":"tools/list"}' | meshmail sidecar --stdio`,
	}
	onStdio := cmd.Flags().Bool("stdio", false, "serve standard input and output too, print no path, and end with the input")
	cmd.RunE = s.action(func(cmd *cobra.Command, _ []string) error {
		prepareToStay()
		agent, err := sidecar.Start(cmd.Context(), s.Config)
		if err != nil {
			return err
		}
		defer agent.Close()
		ended := make(chan struct{})
		if *onStdio {
			go func() { agent.Serve(openStdio()); close(ended) }()
		} else if _, err := fmt.Fprintln(cmd.OutOrStdout(), agent.Socket()); err != nil {
			return err
		}
		select {
		case <-ended:
		case <-cmd.Context().Done():
		}
		return nil
	})
	return cmd
}

// prepareToStay suits this process to a sidecar that stays.
func prepareToStay() {
	// A host that closes its end must not kill the sidecar before it has let go of its leases.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	// A sidecar only passes messages along. On one thread no step waits for another to wake.
	runtime.GOMAXPROCS(1)
	time.AfterFunc(time.Second, debug.FreeOSMemory) // what starting took
}

// stdio is standard input and output as a connection, which is never closed.
type stdio struct {
	io.Reader
	io.Writer
}

func (stdio) Close() error { return nil }

// openStdio has Go poll its input: a blocking read would hold the one thread until the runtime took it back.
var openStdio = sync.OnceValue(func() stdio {
	if !term.IsTerminal(syscall.Stdin) {
		_ = syscall.SetNonblock(syscall.Stdin, true) // if that fails, reads block as before
	}
	// One socket may be both. OnceValue keeps these files, whose collection would close them.
	return stdio{os.NewFile(uintptr(syscall.Stdin), "stdin"), os.NewFile(uintptr(syscall.Stdout), "stdout")}
})
