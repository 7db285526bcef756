// Package cli runs a task through an agent CLI that the user has installed
// and logged in to. It knows no NATS. To add a CLI, write a contract like claude.go's.
//
//	result, err := cli.Executor{Env: os.Environ()}.Run(ctx, cli.Request{Task: "Review main.go", Tools: cli.Read})
package cli

import (
	"errors"
	"os"
	"strconv"
	"time"
)

// Policy is which tools a CLI's model may use.
type Policy string

// Only Write and Shell allow writing, and only Shell a shell.
const (
	None  Policy = "none"
	Read  Policy = "read"
	Write Policy = "write"
	Shell Policy = "shell"
)

// Policies lists them from least to most.
var Policies = []Policy{None, Read, Write, Shell}

// Writes reports whether the policy can change files.
func (p Policy) Writes() bool { return p == Write || p == Shell }

// Request is one task.
type Request struct {
	// CLI is empty for the first available one that can keep the policy.
	CLI string
	// Model and Agent are passed through.
	Model, Agent string
	// Tools is None if empty.
	Tools Policy
	Dir   string
	// Instructions are the operator's. Task is data, and may come from anyone.
	Instructions, Task string
	// Depth is how many executor runs led to this request.
	Depth int
	// Timeout is DefaultTimeout if zero.
	Timeout time.Duration
	// MaxCostUSD, unless zero, is passed to a CLI that takes a cap.
	MaxCostUSD float64
}

// DefaultTimeout is how long a CLI may run.
const DefaultTimeout = 300 * time.Second

// Usage is what a CLI reported. Input leaves out the Cached tokens.
type Usage struct {
	Input  int64 `json:"input"`
	Cached int64 `json:"cached"`
	Output int64 `json:"output"`
	// CostUSD is nil if the CLI does not say.
	CostUSD *float64 `json:"costUsd"`
}

// Tokens adds up the tokens.
func (u Usage) Tokens() int64 { return u.Input + u.Cached + u.Output }

// Result is a run's answer. Its CLI and Usage are set for a run that failed too.
type Result struct {
	Text, CLI string
	Usage
}

// Every error of Run matches one of these with errors.Is.
var (
	// ErrUnavailable is a CLI that is not installed, not logged in or out of quota, or that cannot keep the policy.
	ErrUnavailable = errors.New("the executor is unavailable")
	// ErrTooDeep is also an ErrUnavailable.
	ErrTooDeep        = errors.New("the depth limit is reached")
	ErrRateLimited    = errors.New("rate limited")
	ErrBudgetSpent    = errors.New("the budget is spent")
	ErrTimedOut       = errors.New("timed out")
	ErrCancelled      = errors.New("cancelled")
	ErrOutputTooLarge = errors.New("the output is too large")
	ErrWorkFailed     = errors.New("the work failed")
)

// Executor finds and runs CLIs. Its zero value finds none.
type Executor struct {
	// Prefer is the order in which CLIs are tried. Those that it leaves out follow.
	Prefer []string
	// MaxDepth is how many runs may nest. Zero means one.
	MaxDepth int
	// Env is the environment of the CLIs, with the PATH on which they are found. It has
	// no default, so that a test cannot run a CLI of the machine by accident.
	Env []string
}

// DepthVariable carries the depth to a child, whose messages then carry it on.
const DepthVariable = "MESHMAIL_DEPTH"

// Depth returns how many executor runs this process is inside.
func Depth() int {
	depth, _ := strconv.Atoi(os.Getenv(DepthVariable))
	return max(0, depth)
}
