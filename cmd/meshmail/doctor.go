package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/meshmail/meshmail/cmd/internal/doctor"
	"github.com/meshmail/meshmail/framing"
)

func doctorCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use: "doctor", Short: "Find what is wrong, and the command that mends it", Args: takes(0, 0), Example: "  meshmail doctor",
		Long: "Check the disk, credentials, broker, mailboxes, agent hosts and executors. It changes nothing,\nand its exit status is 1 if it finds a problem.",
	}
	var cfg doctor.Config
	cmd.Flags().DurationVar(&cfg.Stalled, "stalled", 5*time.Minute, "report messages that have waited over `TIME`")
	leastFree := cmd.Flags().Uint32("least-free", 256, "report a disk with under `MiB` free")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		// An invitation that cannot be read is a finding here.
		if err := s.resolve(cmd); err != nil && !errors.As(err, new(failure)) {
			return err
		}
		cfg.Config, cfg.Creds, cfg.Meshmail, cfg.LeastFree = s.Config, s.creds, s.commandLine(), uint64(*leastFree)<<20
		findings, problems := doctor.Examine(cmd.Context(), cfg), 0
		var lines []string
		for _, f := range findings {
			if lines = append(lines, fmt.Sprintf("%-8s%s: %s", f.Level, f.Check, framing.Line(f.Text))); f.Mend != "" {
				lines = append(lines, "          $ "+framing.Line(f.Mend))
			}
			if f.Level == doctor.Problem {
				problems++
			}
		}
		err := s.print(cmd, strings.Join(lines, "\n"), map[string]any{"findings": findings})
		if problems > 0 {
			return failure{errors.New("found " + framing.Plural(problems, "problem"))}
		}
		return err
	}
	return s.prints(cmd)
}
