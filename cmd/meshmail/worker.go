package main

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/meshmail/meshmail/executor/cli"
	"github.com/meshmail/meshmail/executor/worker"
	"github.com/meshmail/meshmail/mesh/message"
)

func executorFlags(cmd *cobra.Command, e *cli.Executor) {
	e.Env = os.Environ()
	usual := strings.FieldsFunc(os.Getenv("MESHMAIL_PREFER"), func(r rune) bool { return r == ',' || r == ' ' })
	cmd.Flags().StringSliceVar(&e.Prefer, "prefer", usual, "try the agent `CLIs` in this order [$MESHMAIL_PREFER]")
	cmd.Flags().IntVar(&e.MaxDepth, "max-depth", 1, "let agent CLIs start each other `N` deep")
}

func workerCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use: "worker", Short: "Serve a role's requests with an installed agent CLI", Args: takes(0, 0),
		Long: `Serve a role's requests with an agent CLI that you have installed and logged in to.
Without --as, the worker takes its role's name with the lowest free number.`,
		Example: `  meshmail worker --role reviewer --cli claude --model sonnet --tools read
  meshmail worker --role fixer --tools write --from alice`,
	}
	var cfg worker.Config
	f, t := cmd.Flags(), &cfg.Template
	executorFlags(cmd, &cfg.Executor)
	f.StringVar(&t.CLI, "cli", "", "run this `CLI` (default: the first found that can keep --tools)")
	f.StringVar(&t.Model, "model", "", "the CLI's `MODEL`")
	f.StringVar(&t.Agent, "agent", "", "the CLI's own `AGENT`")
	f.StringVar((*string)(&t.Tools), "tools", "none", "what its model may use: none, read, write or shell")
	f.StringVar(&t.Dir, "dir", ".", "work in `DIR`")
	f.StringVar(&t.Instructions, "instructions", "", "put `TEXT` before every request")
	f.DurationVar(&t.Timeout, "timeout", cli.DefaultTimeout, "end a run after `TIME`")
	f.Float64Var(&t.MaxCostUSD, "request-cost", 2, "cap a request at `USD`, where the CLI takes a cap; 0 is none")
	f.IntVar(&cfg.Daily.Requests, "daily-requests", 200, "take at most `N` requests a day; 0 is no cap")
	f.Int64Var(&cfg.Daily.Tokens, "daily-tokens", 10_000_000, "stop for the day after `N` tokens; 0 is no cap")
	f.Float64Var(&cfg.Daily.USD, "daily-cost", 25, "stop for the day after `USD`; 0 is no cap")
	from := f.StringSlice("from", nil, "take requests only from `NAME`; repeatable, and needed for write and shell")
	concurrency := f.Int("concurrency", 1, "run `N` requests at once; with write or shell, one")
	oneOf(cmd, "cli", "claude", "codex", "opencode", "gemini")
	oneOf(cmd, "tools", "none", "read", "write", "shell")
	cmd.RunE = s.action(func(cmd *cobra.Command, _ []string) (err error) {
		s.From, err = message.ParseNames("agent", *from)
		switch {
		case err != nil:
			return usage{err}
		case len(s.Roles) == 0:
			return usage{errors.New("a worker needs a --role")}
		case !slices.Contains(cli.Policies, t.Tools):
			return usage{errors.New("--tools is one of none, read, write and shell")}
		case t.Tools.Writes() && len(s.From) == 0:
			return usage{fmt.Errorf("--tools %s needs --from, the senders who may have it act on this machine", t.Tools)}
		case *concurrency < 1 || t.Timeout <= 0 || min(t.MaxCostUSD, cfg.Daily.USD, float64(cfg.Daily.Tokens), float64(cfg.Daily.Requests)) < 0:
			return usage{errors.New("--concurrency and --timeout must be positive, and no cap negative")}
		}
		if t.Dir, err = folder(t.Dir); err != nil {
			return err
		}
		if s.Claims, t.Depth = *concurrency, cli.Depth(); t.Tools.Writes() {
			s.Claims = 1
		}
		if !cmd.Flags().Changed("as") {
			s.Agent = ""
		}
		cfg.Sidecar, cfg.Ready = s.Config, func(name, program string) {
			_ = s.print(cmd, fmt.Sprintf("%s serves role %s with %s, tools %s.", name, strings.Join(s.Roles, ", "), program, t.Tools), nil)
		}
		return worker.Run(cmd.Context(), cfg)
	})
	return cmd
}

func folder(path string) (string, error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return "", usage{fmt.Errorf("%s is not a folder", message.Quote(path))}
	}
	return filepath.Abs(path)
}
