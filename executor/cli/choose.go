package cli

import (
	"cmp"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// untested are agent CLIs that have no contract.
var untested = []string{"hermes", "aider", "cursor-agent", "copilot"}

// Installed lists the CLIs that could be run, in order of preference. It runs nothing.
func (e Executor) Installed() []string {
	return slices.DeleteFunc(e.names(), func(name string) bool { return contractOf(name) == nil || e.find(name) == "" })
}

// Choose returns the CLI that would run a request, or why none can. It runs nothing.
func (e Executor) Choose(r Request) (string, error) {
	r.Tools = cmp.Or(r.Tools, None)
	if limit := cmp.Or(e.MaxDepth, 1); r.Depth >= limit {
		return "", fmt.Errorf("%w: %w: this request comes from a run at depth %d of %d", ErrUnavailable, ErrTooDeep, r.Depth, limit)
	}
	if !slices.Contains(Policies, r.Tools) {
		return "", fmt.Errorf("%w: %q is no tool policy: use none, read, write or shell", ErrUnavailable, r.Tools)
	}
	names := []string{r.CLI}
	if r.CLI == "" {
		names = slices.DeleteFunc(e.names(), func(name string) bool { return e.find(name) == "" })
	}
	var reasons []string
	for _, name := range names {
		reason := e.refusal(name, r)
		if reason == "" {
			return name, nil
		}
		reasons = append(reasons, name+" "+reason)
	}
	why := cmp.Or(strings.Join(reasons, "; "), "no agent CLI is installed: install one of "+strings.Join(supported(), ", "))
	return "", fmt.Errorf("%w: %s", ErrUnavailable, why)
}

// refusal says why a CLI cannot take a request, if it cannot.
func (e Executor) refusal(name string, r Request) string {
	if contractOf(name) != nil && e.find(name) == "" {
		return "is not installed, or not on PATH"
	}
	return WhyUnsupported(name, r)
}

// WhyUnsupported says why a CLI could take a request on no machine, if that is so.
func WhyUnsupported(name string, r Request) string {
	switch c := contractOf(name); {
	case c == nil:
		return "is not supported: use one of " + strings.Join(supported(), ", ")
	case c.refuses[r.Tools] != "":
		return fmt.Sprintf("cannot keep the tool policy %s: %s", r.Tools, c.refuses[r.Tools])
	case r.Agent != "" && !c.agents:
		return "cannot be told which agent to use"
	}
	return ""
}

// names lists every known CLI in order of preference.
func (e Executor) names() (names []string) {
	known := append(supported(), untested...)
	for _, name := range slices.Concat(e.Prefer, known) {
		if slices.Contains(known, name) && !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}

func (e Executor) find(name string) string {

	for _, dir := range filepath.SplitList(lookup(e.Env, "PATH")) {
		if !filepath.IsAbs(dir) { // it could name a program that a task wrote
			continue
		}
		if path, err := exec.LookPath(filepath.Join(dir, name)); err == nil {
			return path
		}
	}
	return ""
}
