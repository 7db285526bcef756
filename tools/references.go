package tools

import (
	"context"
	"fmt"
	"strings"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/segmentio/encoding/json"

	"github.com/meshmail/meshmail/mesh/message"
)

// The keys of the two markers.
const (
	artifactKey    = "$artifact"
	deliverableKey = "$deliverable"
	maxNesting     = 64
)

// Reference is a marker in a tool's arguments: {"$artifact": ID} or {"$deliverable": true}.
type Reference struct {
	// Artifact is empty for the deliverable.
	Artifact string
}

// Resolver gives the text that a reference stands for, or fails if it is over limit bytes.
type Resolver interface {
	Resolve(ctx context.Context, ref Reference, limit int) (string, error)
}

// ReplaceReferences returns a decoded JSON value with each marker replaced by what
// replace gives for it. The input is not changed, and what replace gives is not searched.
func ReplaceReferences(value any, replace func(Reference) (any, error)) (any, error) {
	return replaceWithin(value, replace, maxNesting)
}

func replaceWithin(value any, replace func(Reference) (any, error), depth int) (_ any, err error) {
	if depth < 0 {
		return nil, message.TooLarge.Errorf("it nests deeper than the limit of %d", maxNesting)
	}
	switch v := value.(type) {
	case []any:
		list := make([]any, len(v))
		for i := 0; i < len(v) && err == nil; i++ {
			list[i], err = replaceWithin(v[i], replace, depth-1)
		}
		return list, err
	case map[string]any:
		_, isArtifact := v[artifactKey]
		if _, isDeliverable := v[deliverableKey]; isArtifact || isDeliverable {
			id, _ := v[artifactKey].(string)
			if id = strings.TrimSpace(id); len(v) > 1 || id == "" && v[deliverableKey] != true {
				return nil, message.Invalid.Errorf(`a reference is {%q: "ID"} or {%q: true}, with no other key`, artifactKey, deliverableKey)
			}
			return replace(Reference{id})
		}
		object := make(map[string]any, len(v))
		for key, member := range v {
			if object[key], err = replaceWithin(member, replace, depth-1); err != nil {
				return nil, err
			}
		}
		return object, nil
	}
	return value, nil
}

// resolve replaces the references in given, once it has found none out of place.
func (b built) resolve(ctx context.Context, given map[string]json.RawMessage, from Resolver) error {
	marked := map[string]any{}
	for key, raw := range given {
		var value any
		if _, known := b.fields[key]; !known || raw[0] != '{' && raw[0] != '[' || json.Unmarshal(raw, &value) != nil {
			continue
		}
		if _, err := ReplaceReferences(value, func(Reference) (any, error) {
			if marked[key] = value; b.fields[key].expands == 0 {
				return nil, message.Invalid.Errorf("a reference cannot stand here")
			}
			return nil, nil
		}); err != nil {
			return fmt.Errorf("%q: %w", key, err)
		}
	}
	for key, value := range marked {
		left := b.fields[key].expands
		value, err := ReplaceReferences(value, func(ref Reference) (any, error) {
			text, err := from.Resolve(ctx, ref, left)
			if left -= len(text); err == nil && left < 0 {
				err = message.TooLarge.Errorf("it expands past the limit of %d bytes", b.fields[key].expands)
			}
			return text, err
		})
		if err == nil {
			given[key], err = json.Marshal(value)
		}
		if err != nil {
			return fmt.Errorf("%q: %w", key, err)
		}
	}
	return nil
}

// orReference widens a published schema, for the hosts that check arguments themselves.
func orReference(prop *jsonschema.Schema) *jsonschema.Schema {
	marker := &jsonschema.Schema{
		Type: "object", Properties: map[string]*jsonschema.Schema{artifactKey: {Type: "string"}},
		AdditionalProperties: &jsonschema.Schema{Not: &jsonschema.Schema{}},
	}
	description := prop.Description
	prop.Description = ""
	return &jsonschema.Schema{AnyOf: []*jsonschema.Schema{prop, marker}, Description: description}
}
