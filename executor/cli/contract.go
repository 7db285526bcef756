package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"iter"
	"slices"

	"github.com/tidwall/gjson"

	"github.com/meshmail/meshmail/executor/internal/proc"
)

// contract is how one CLI is driven. real_test.go holds each to the real program.
type contract struct {
	name string
	// refuses gives the reason for each policy that the CLI cannot keep.
	refuses map[Policy]string
	// agents is whether it takes Request.Agent.
	agents bool
	// prepare adds the CLI's arguments and environment.
	prepare func(context.Context, *call) error
	// retrying returns the complaint in a line that tells of a failed call to the model.
	retrying func(line []byte, stderr bool) string
	// parse reads whatever the CLI left, even if it was cut short.
	parse func(proc.Output) report
}

// contracts are in the default order of preference.
var contracts = []*contract{&claude, &codex, &opencode, &gemini}

func contractOf(name string) *contract {
	for _, c := range contracts {
		if c.name == name {
			return c
		}
	}
	return nil
}

func supported() (names []string) {
	for _, c := range contracts {
		names = append(names, c.name)
	}
	return names
}

// report is what a CLI said of its run.
type report struct {
	text string
	Usage
	// complaint is the CLI's words for a failure, and status the HTTP status if it gives one.
	complaint string
	status    int64
}

func (u *Usage) addCost(cost gjson.Result) {
	if cost.Type != gjson.Number {
		return
	}
	if u.CostUSD == nil {
		u.CostUSD = new(float64)
	}
	*u.CostUSD += cost.Num
}

// call is a request on its way to being a child.
type call struct {
	Request
	spec    proc.Spec
	scratch string
}

func (c *call) args(args ...string) { c.spec.Argv = append(c.spec.Argv, args...) }
func (c *call) setenv(v ...string)  { c.spec.Env = append(c.spec.Env, v...) }

// option joins flag and value, so that the value cannot pass for a flag. It skips an empty value.
func (c *call) option(flag, value string) {
	if value != "" {
		c.args(flag + "=" + value)
	}
}

// toolset names the tools that each policy adds to the one before it.
type toolset map[Policy][]string

func (t toolset) allowed(p Policy) (names []string) {
	for _, policy := range Policies[:slices.Index(Policies, p)+1] {
		names = append(names, t[policy]...)
	}
	return names
}

// events yields the lines of output that are JSON.
func events(output []byte) iter.Seq[gjson.Result] {
	return func(yield func(gjson.Result) bool) {
		for line := range bytes.Lines(output) {
			if gjson.ValidBytes(line) && !yield(gjson.ParseBytes(line)) {
				return
			}
		}
	}
}

type object = map[string]any

func encode(v any) string {
	data, _ := json.Marshal(v) // only ever given what JSON can hold
	return string(data)
}
