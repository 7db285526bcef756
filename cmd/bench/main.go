// Command bench measures the built binary beside bare nats.go, on one broker in
// one run. Start at sections; docs/speed.md has the method.
package main

import (
	"context"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"regexp"
	"runtime"
	"syscall"
	"time"
)

// section is a group of rows. It panics on any error, and main cleans up.
type section struct {
	name string
	run  func(*rig)
}

var sections = []section{
	{"latency", latency}, {"drain", drain}, {"pairs", pairs}, {"groups", groups}, {"start", starting}, {"stores", stores},
	{"artifacts", artifacts}, {"enforce", enforcing},
	{"executor", executing}, {"scale", scale}, {"peers", peers},
}

var (
	soak      time.Duration
	peerFiles string
)

func main() {
	binary := flag.String("binary", "bin/meshmail", "the meshmail to measure")
	only := flag.String("run", ".", "run the sections that match this `regexp`")
	flag.DurationVar(&soak, "soak", 10*time.Second, "how long the scale section keeps up its traffic")
	flag.StringVar(&peerFiles, "peers", "", "`files` that each describe another MCP server to measure, with commas between")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	fmt.Printf("%s/%s, %d cores; syncing and authentication on\n\n", runtime.GOOS, runtime.GOARCH, runtime.NumCPU())
	fmt.Printf(rowFormat, "row", "through", "meshmail", "baseline", "ratio")
	for _, s := range sections {
		if regexp.MustCompile(*only).MatchString(s.name) {
			measure(ctx, must(filepath.Abs(*binary)), s)
		}
	}
}

// measure gives a section a home and a broker of its own.
func measure(ctx context.Context, binary string, s section) {
	r := newRig(ctx, binary)
	defer r.close()
	s.run(r)
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](v T, err error) T {
	check(err)
	return v
}

func expect(holds bool, format string, args ...any) {
	if !holds {
		panic(fmt.Sprintf(format, args...))
	}
}
