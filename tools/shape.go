package tools

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/segmentio/encoding/json" // the standard library takes several times as long over a long text

	"github.com/meshmail/meshmail/mesh/message"
)

// Shape is the closed schema of the struct A, and its decoder.
type Shape[A any] struct {
	owner string
	// Built on first use, so that a one-shot command pays for one tool.
	built func() built
}

type built struct {
	schema *jsonschema.Schema
	fields map[string]field
}

type field struct {
	index    []int
	resolved *jsonschema.Resolved
	// expands is the most bytes that references in the field may stand for; 0 refuses them.
	expands int
}

// NewShape returns the shape of A for the tool or method named owner. A field
// is required unless its json tag says omitempty. Its jsonschema tag describes
// it; enum:"a,b", min:"0" and max:"9" narrow it, and max also caps a list's length.
// ref:"100" lets references stand in it for up to that many bytes. If A has a
// Validate method, that has the last word.
func NewShape[A any](owner string) Shape[A] {
	return Shape[A]{owner, sync.OnceValue(func() built { return build(reflect.TypeFor[A]()) })}
}

// Schema returns the JSON Schema of A.
func (s Shape[A]) Schema() *jsonschema.Schema { return s.built().schema }

func must[T any](v T, err error) T {
	if err != nil {
		panic(err) // a faulty struct tag, which any test of the tool finds
	}
	return v
}

func build(t reflect.Type) built {
	anything := map[reflect.Type]*jsonschema.Schema{reflect.TypeFor[json.RawMessage](): {}}
	b := built{must(jsonschema.ForType(t, &jsonschema.ForOptions{TypeSchemas: anything})), map[string]field{}}
	if b.schema.Properties == nil {
		b.schema.Properties = map[string]*jsonschema.Schema{} // some hosts insist on the key
	}
	for _, f := range reflect.VisibleFields(t) {
		key, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		if prop := b.schema.Properties[key]; prop != nil {
			narrow(prop, f.Tag)
			expands, _ := strconv.Atoi(f.Tag.Get("ref"))
			b.fields[key] = field{f.Index, must(prop.CloneSchemas().Resolve(nil)), expands}
			if expands > 0 {
				b.schema.Properties[key] = orReference(prop)
			}
		}
	}
	return b
}

func narrow(prop *jsonschema.Schema, tag reflect.StructTag) {
	// A slice or a pointer is inferred as nullable, a form that some hosts reject.
	if i := slices.Index(prop.Types, "null"); i >= 0 && len(prop.Types) == 2 {
		prop.Type, prop.Types = prop.Types[1-i], nil
	}
	if words, ok := tag.Lookup("enum"); ok {
		for word := range strings.SplitSeq(words, ",") {
			prop.Enum = append(prop.Enum, word)
		}
	}
	if least, ok := tag.Lookup("min"); ok {
		prop.Minimum = new(must(strconv.ParseFloat(least, 64)))
	}
	if most, ok := tag.Lookup("max"); ok {
		switch n := must(strconv.Atoi(most)); prop.Type {
		case "array":
			prop.MaxItems = &n
		case "string":
			prop.MaxLength = &n
		default:
			prop.Maximum = new(float64(n))
		}
	}
}

// Decode returns raw as an A, or an error that names every fault and the
// accepted keys. Absent arguments are an empty object.
func (s Shape[A]) Decode(raw json.RawMessage) (A, error) {
	return s.decode(context.Background(), raw, nil)
}

// decode also resolves references, unless from is nil.
func (s Shape[A]) decode(ctx context.Context, raw json.RawMessage, from Resolver) (args A, err error) {
	b := s.built()
	var given map[string]json.RawMessage
	var faults []string
	if len(raw) > 0 && json.Unmarshal(raw, &given) != nil {
		faults = append(faults, "the arguments must be a JSON object")
	} else {
		if from != nil {
			if err := b.resolve(ctx, given, from); err != nil {
				return args, fmt.Errorf("%s: %w. Nothing was done", s.owner, err)
			}
		}
		faults = b.fill(reflect.ValueOf(&args).Elem(), given)
	}
	if len(faults) == 0 {
		if a, ok := any(args).(interface{ Validate() error }); ok {
			return args, a.Validate()
		}
		return args, nil
	}
	if len(faults) > 8 {
		faults = append(faults[:8], "and more")
	}
	return args, message.Invalid.Errorf("%s: %s. %s Nothing was done", s.owner, strings.Join(faults, "; "), b.accepted())
}

func (b built) fill(args reflect.Value, given map[string]json.RawMessage) (faults []string) {
	for _, key := range b.schema.Required {
		if given[key] == nil {
			faults = append(faults, fmt.Sprintf("missing key %q", key))
		}
	}
	for _, key := range slices.Sorted(maps.Keys(given)) {
		f, known := b.fields[key]
		if !known {
			faults = append(faults, "unknown key "+message.Quote(key))
		} else if fault := f.set(args.FieldByIndex(f.index), given[key]); fault != "" {
			faults = append(faults, fmt.Sprintf("%q %s", key, fault))
		}
	}
	return faults
}

// set stores a value that its schema allows. The validator's own errors are
// not passed on, because they repeat the value raw.
func (f field) set(dest reflect.Value, raw json.RawMessage) (fault string) {
	if passOn, ok := reflect.TypeAssert[*json.RawMessage](dest.Addr()); ok {
		*passOn = raw
		return ""
	}
	if !utf8.Valid(raw) || loneSurrogate(raw) {
		return "is not valid UTF-8"
	}
	var value any
	if json.Unmarshal(raw, &value) == nil && f.resolved.Validate(value) == nil {
		switch v := value.(type) {
		case string:
			if dest.Kind() == reflect.String { // spares a long text its second decoding
				dest.SetString(v)
				return ""
			}
		case float64:
			raw = strconv.AppendFloat(nil, v, 'f', -1, 64) // 5.0 is an integer to a schema
		}
		if json.Unmarshal(raw, dest.Addr().Interface()) == nil {
			return ""
		}
	}
	return "must be " + Describe(f.resolved.Schema())
}

var escapeSequence = regexp.MustCompile(`\\u[dD][89abAB]..\\u[dD][c-fC-F]..|\\u[dD][89a-fA-F]..|\\.`)

// loneSurrogate finds half a UTF-16 pair, which decoding would quietly turn into U+FFFD.
func loneSurrogate(raw []byte) bool {
	return (bytes.Contains(raw, []byte(`\ud`)) || bytes.Contains(raw, []byte(`\uD`))) &&
		slices.ContainsFunc(escapeSequence.FindAll(raw, -1), func(e []byte) bool { return len(e) == len(`\ud800`) })
}

func (b built) accepted() string {
	if len(b.fields) == 0 {
		return "It takes no keys."
	}
	keys := slices.Clone(b.schema.PropertyOrder)
	for i, key := range keys {
		if slices.Contains(b.schema.Required, key) {
			keys[i] += " (required)"
		}
	}
	return "Accepted keys: " + strings.Join(keys, ", ") + "."
}

// Describe says in words what a property's schema accepts.
func Describe(s *jsonschema.Schema) string {
	if s.AnyOf != nil {
		return Describe(s.AnyOf[0]) + ", or a reference"
	}
	if s.Enum != nil {
		words := make([]string, len(s.Enum))
		for i, word := range s.Enum {
			words[i] = fmt.Sprint(word)
		}
		return "one of " + strings.Join(words, ", ")
	}
	words := map[string]string{
		"string": "a string", "boolean": "true or false", "integer": "a whole number", "number": "a number", "object": "an object",
	}[s.Type]
	switch {
	case s.Type == "array" && s.MaxItems != nil:
		return fmt.Sprintf("a list of at most %d %ss", *s.MaxItems, s.Items.Type)
	case s.Type == "array":
		return "a list of " + s.Items.Type + "s"
	case s.AdditionalProperties != nil && s.AdditionalProperties.Required != nil:
		return words + " whose values each have " + strings.Join(s.AdditionalProperties.Required, " and ")
	case s.MaxLength != nil:
		return fmt.Sprintf("%s of at most %d characters", words, *s.MaxLength)
	case s.Minimum != nil && s.Maximum != nil:
		return fmt.Sprintf("%s from %.0f to %.0f", words, *s.Minimum, *s.Maximum)
	case s.Minimum != nil:
		return fmt.Sprintf("%s, %.0f or more", words, *s.Minimum)
	}
	return words
}
