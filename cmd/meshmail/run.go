package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/meshmail/meshmail/executor/plan"
	"github.com/meshmail/meshmail/framing"
)

func runCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use: "run PLAN", Short: "Run a plan: a graph of agent work, requests and tools", Args: takes(1, 1),
		ValidArgsFunction: cobra.FixedCompletions([]string{"yaml", "yml"}, cobra.ShellCompDirectiveFilterFileExt),
		Example: `  meshmail run plan.yaml --check
  meshmail run plan.yaml --resume k3j2h4g5f6`,
	}
	var cfg plan.Config
	f := cmd.Flags()
	executorFlags(cmd, &cfg.Executor)
	check := f.Bool("check", false, "check the plan and run nothing")
	f.StringVar(&cfg.Resume, "resume", "", "go on with the run `ID`")
	f.StringVar(&cfg.Dir, "dir", ".", "work in `DIR`")
	f.BoolVar(&cfg.AllowExec, "allow-exec", false, "let code.execute run the plan's commands")
	f.IntVar(&cfg.Concurrency, "concurrency", 4, "run `N` CLIs and commands at once")
	f.Int64Var(&cfg.Caps.Tokens, "max-tokens", 0, "start no agent node after `N` tokens (default: enough for each and a retry)")
	f.Float64Var(&cfg.Caps.USD, "max-cost", 0, "start no agent node after `USD`")
	cmd.RunE = s.action(func(cmd *cobra.Command, args []string) (err error) {
		if cfg.Concurrency < 1 || cfg.Caps.Tokens < 0 || cfg.Caps.USD < 0 {
			return usage{errors.New("--concurrency must be positive, and no cap negative")}
		}
		if cfg.Dir, err = folder(cfg.Dir); err != nil {
			return err
		}
		p, err := loadPlan(cmd.Context(), args[0])
		if err != nil {
			return err
		}
		if floor := plan.Floor(p); cfg.Caps.Tokens > 0 && cfg.Caps.Tokens < floor {
			cmd.PrintErrf("Warning: this plan's agent nodes may need %d tokens, and --max-tokens is %d.\n", floor, cfg.Caps.Tokens)
		}
		if *check {
			ids := plan.IDs(p.Nodes)
			return s.print(cmd, "The plan is sound. Its nodes, in order: "+strings.Join(ids, ", "), map[string]any{"nodes": ids})
		}
		cfg.Sidecar, cfg.Progress = s.Config, func(line string) { cmd.PrintErrln(line) }
		report, err := plan.Run(cmd.Context(), p, cfg)
		if report == nil {
			return err
		}
		return errors.Join(err, s.print(cmd, table(report), report))
	})
	return s.prints(cmd)
}

func loadPlan(ctx context.Context, path string) (*plan.Plan, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	text, err := io.ReadAll(io.LimitReader(file, plan.MaxBytes+1))
	if err != nil {
		return nil, err
	}
	p, err := plan.Load(ctx, text)
	if err != nil {
		return nil, fmt.Errorf("%s:\n%w", path, err)
	}
	return p, nil
}

func table(report *plan.Report) string {
	var text strings.Builder
	w := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, n := range report.Nodes {
		cost := ""
		if n.Cost != nil {
			cost = n.Cost.String()
		}
		_, _ = fmt.Fprintf(w, "%s\t%s\t%.1fs\t%s\t%s\n", n.ID, n.Outcome, n.Seconds, cost, framing.Line(strings.TrimSpace(n.Artifact+" "+n.Error)))
	}
	_ = w.Flush()
	return text.String() + "Run " + report.ID
}
