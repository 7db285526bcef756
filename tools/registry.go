// Package tools makes a tool of a function: its arguments' struct gives the schema, and
// is validated before the function runs. A model's tools are in package meshtools.
//
//	registry := tools.Registry[Session]{tools.Define(tools.Spec{Name: "mesh_leave"}, Session.leave)}
//	result := registry.Call(ctx, session, "mesh_leave", []byte(`{"channel": "news"}`), budget)
package tools

import (
	"context"
	"encoding/json"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh/message"
)

// Spec describes a tool to a host.
type Spec struct {
	Name, Title, Description string
	// ReadOnly says that the tool changes nothing; Idempotent, that repeating it changes nothing more.
	ReadOnly, Idempotent bool
	// Everyday says that a host should not make its model search for the tool.
	Everyday bool
}

// Result is what a tool gives: text for a model, and data for a program.
type Result struct {
	Text    string `json:"text"`
	IsError bool   `json:"isError"`
	Data    any    `json:"data"`
}

// Failure is the data of a Result that is an error.
type Failure struct {
	Code message.Code `json:"code"`
}

// Tool is a Spec with its schema and code. E is what the code works on.
type Tool[E Resolver] struct {
	Spec
	// Schema returns the closed schema of the tool's arguments.
	Schema func() *jsonschema.Schema
	// Check validates arguments and runs nothing.
	Check func(context.Context, Resolver, json.RawMessage) error
	// Run resolves references in the arguments, validates them and runs the tool.
	Run func(context.Context, E, json.RawMessage) (Result, error)
}

// Define makes a tool whose schema is that of the struct A; see [NewShape].
func Define[E Resolver, A any](spec Spec, run func(E, context.Context, A) (Result, error)) Tool[E] {
	shape := NewShape[A](spec.Name)
	check := func(ctx context.Context, from Resolver, raw json.RawMessage) error {
		_, err := shape.decode(ctx, raw, from)
		return err
	}
	return Tool[E]{spec, shape.Schema, check, func(ctx context.Context, env E, raw json.RawMessage) (Result, error) {
		args, err := shape.decode(ctx, raw, env)
		if err != nil {
			return Result{}, err
		}
		return run(env, ctx, args)
	}}
}

// Registry is a set of tools, in the order in which they are listed.
type Registry[E Resolver] []Tool[E]

// Find returns the named tool.
func (r Registry[E]) Find(name string) (Tool[E], error) {
	var names []string
	for _, t := range r {
		if t.Name == name {
			return t, nil
		}
		names = append(names, t.Name)
	}
	return Tool[E]{}, message.NotFound.Errorf("there is no tool %s; the tools are %s", message.Quote(name), strings.Join(names, ", "))
}

// Call runs the named tool. Any failure is a Result that
// a model can read, and the text is within budget.
func (r Registry[E]) Call(ctx context.Context, env E, name string, args json.RawMessage, budget int) Result {
	var result Result
	tool, err := r.Find(name)
	if err == nil {
		result, err = tool.Run(ctx, env, args)
	}
	if err != nil {
		result = Result{Text: framing.Line(err.Error()), IsError: true, Data: Failure{message.CodeOf(err)}}
	}
	result.Text = framing.Clip(result.Text, budget)
	return result
}
