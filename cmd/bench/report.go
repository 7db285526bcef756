package main

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"
)

const rowFormat = "%-50s %-10s %12s %12s %7s\n"

type samples []time.Duration

func (s samples) quantile(q float64) time.Duration {
	slices.Sort(s)
	return s[int(q*float64(len(s)-1))]
}

func (s samples) median() time.Duration { return s.quantile(0.5) }

func timed(do func()) time.Duration {
	start := time.Now()
	do()
	return time.Since(start)
}

// trial takes one sample.
type trial = func() time.Duration

// timing returns a trial that times all of do.
func timing(do func()) trial { return func() time.Duration { return timed(do) } }

// settled is timing after a pause, in which the last sample's work in other processes ends.
func settled(do func()) trial { return func() time.Duration { settle(); return timed(do) } }

// versus reports the median of n samples of ours against that of a baseline.
func versus(row, through string, n int, baseline, ours trial) {
	all := interleave(n, baseline, ours)
	reportTime(row, through, all[1].median(), all[0].median())
}

// interleave takes n samples of each trial in short turns, so that a slow
// spell of the disk falls on all alike. A first turn warms up and is dropped.
func interleave(n int, trials ...trial) []samples {
	all := make([]samples, len(trials))
	turn := max(1, n/20)
	for done := -turn; done < n; done += turn {
		for i, sample := range trials {
			for range turn {
				if d := sample(); done >= 0 {
					all[i] = append(all[i], d)
				}
			}
		}
	}
	return all
}

func ms(d time.Duration) string { return fmt.Sprintf("%.2f ms", d.Seconds()*1000) }

func reportTime(row, through string, ours, baseline time.Duration) {
	fmt.Printf(rowFormat, row, through, ms(ours), ms(baseline), fmt.Sprintf("%.2f", float64(ours)/float64(baseline)))
}

func reportAmount(row, through, unit string, ours, baseline float64) {
	amount := func(v float64) string { return fmt.Sprintf("%.5g %s", math.Round(v*100)/100, unit) }
	if baseline == 0 {
		fmt.Printf(rowFormat, row, through, amount(ours), "", "")
		return
	}
	fmt.Printf(rowFormat, row, through, amount(ours), amount(baseline), fmt.Sprintf("%.2f", ours/baseline))
}

// prose returns n bytes of seeded words, with the line breaks and quotes that real text has.
func prose(n int) string {
	random := rand.New(rand.NewPCG(uint64(n), 1))
	words := strings.Fields(`the build "failed" because a test of parse(input) returned nil and we should retry it after rebasing onto main`)
	var text strings.Builder
	for text.Len() < n {
		text.WriteString(words[random.IntN(len(words))])
		text.WriteByte(" \n"[random.IntN(14)/13])
	}
	return text.String()[:n]
}

// residentMiB returns a process's resident memory.
func (r *rig) residentMiB(pid int) float64 {
	out := must(exec.CommandContext(r.ctx, "ps", "-o", "rss=", "-p", strconv.Itoa(pid)).Output())
	return must(strconv.ParseFloat(strings.TrimSpace(string(out)), 64)) / 1024
}
