package meshtools

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"unicode/utf8"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh/artifact"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/tools"
)

type retrieveArgs struct {
	ID       string `json:"id"`
	Mode     string `json:"mode,omitempty" enum:"head,tail,metadata,search" jsonschema:"default head; search if there is a query"`
	Offset   *int64 `json:"offset,omitempty" min:"0" jsonschema:"byte to start at; for tail, to end at"`
	MaxLines int    `json:"maxLines,omitempty" min:"1" max:"2000" jsonschema:"default 200"`
	Query    string `json:"query,omitempty" max:"1000" jsonschema:"text to find"`
}

// excerpt is the data of artifact_retrieve.
type excerpt struct {
	artifact.Info
	Text    string  `json:"text,omitempty"`
	Start   int64   `json:"start"`
	End     int64   `json:"end"`
	Matches []match `json:"matches,omitempty"`
	// Next is the offset that goes on from here, if anything is left.
	Next *int64 `json:"next,omitempty"`
}

type match struct {
	// Line counts from 1. Offset is where Text starts.
	Line   int    `json:"line"`
	Offset int64  `json:"offset"`
	Text   string `json:"text"`
}

// frameRoom is what the lines around an excerpt may take.
const frameRoom = 900

func (s Session) retrieve(ctx context.Context, args retrieveArgs) (tools.Result, error) {
	if args.Mode == "" && args.Query != "" {
		args.Mode = "search"
	}
	if (args.Mode == "search") != (args.Query != "") || strings.Contains(args.Query, "\n") {
		return tools.Result{}, message.Invalid.Errorf("mode search goes with a query of one line, and no other mode does")
	}
	r, err := s.Artifacts.Open(ctx, args.ID)
	if err != nil {
		return tools.Result{}, err
	}
	if args.Offset != nil && *args.Offset > r.Size {
		return tools.Result{}, message.Invalid.Errorf("offset %d is past the artifact's %d bytes", *args.Offset, r.Size)
	}
	e, lines, room := excerpt{Info: r.Info}, cmp.Or(args.MaxLines, 200), s.Budget-frameRoom
	var text string
	switch args.Mode {
	case "metadata":
		text = "SHA-256 " + framing.Line(r.Digest)
	case "search":
		text, err = e.search(r, args.Query, *cmp.Or(args.Offset, new(int64(0))), lines, room)
	case "tail":
		text, err = e.tail(r, *cmp.Or(args.Offset, &r.Size), lines, room)
	default:
		text, err = e.head(r, *cmp.Or(args.Offset, new(int64(0))), lines, room)
	}
	if e.Next != nil {
		text += fmt.Sprintf("\nFor more, ask again with offset %d.", *e.Next)
	}
	return tools.Result{Text: "Artifact " + describeArtifact(r.Info) + "\n" + text, Data: e}, err
}

func section(r *artifact.Reader, from, to int64) (string, error) {
	data, err := io.ReadAll(io.NewSectionReader(r, from, to-from))
	return string(data), err
}

// The two below read a little more than can fit, so that they know where characters and lines end.

func (e *excerpt) head(r *artifact.Reader, from int64, lines, room int) (string, error) {
	text, err := section(r, from, min(r.Size, from+int64(room)+utf8.UTFMax))
	e.Text = text[:framing.Head(text, lines, room)]
	if e.Start, e.End = from, from+int64(len(e.Text)); e.End < r.Size {
		e.Next = &e.End
	}
	return e.framed(), err
}

func (e *excerpt) tail(r *artifact.Reader, to int64, lines, room int) (string, error) {
	text, err := section(r, max(0, to-int64(room)-utf8.UTFMax), to)
	e.Text = text[framing.Tail(text, lines, room):]
	if e.Start, e.End = to-int64(len(e.Text)), to; e.Start > 0 {
		e.Next = &e.Start
	}
	return e.framed(), err
}

func (e *excerpt) framed() string {
	return fmt.Sprintf("Bytes %d-%d:\n%s", e.Start, e.End, framing.Body(strings.TrimSuffix(e.Text, "\n")))
}

// search finds the lines that hold query, in any ASCII letter case. Of a long line it shows the part around the match.
func (e *excerpt) search(r *artifact.Reader, query string, from int64, most, room int) (string, error) {
	const block, around = 256 << 10, 80
	needle := foldASCII(nil, []byte(query))
	raw, folded := make([]byte, block+len(needle)+2*around), []byte(nil)
	var rows strings.Builder
	e.Start, e.End = from, r.Size
	line := lineCounter(1)
	if _, err := io.Copy(&line, io.NewSectionReader(r, 0, from)); err != nil {
		return "", err
	}
	for done := from; done < r.Size && e.Next == nil; {
		// Blocks overlap, so that a match and its surroundings lie within one.
		base := max(from, done-around)
		n, err := r.ReadAt(raw, base)
		if err != nil && !errors.Is(err, io.EOF) {
			return "", err
		}
		folded = foldASCII(folded[:0], raw[:n])
		at, limit := int(done-base), min(n, block+around)
		for at < limit && e.Next == nil {
			found := bytes.Index(folded[at:], needle)
			if found < 0 || at+found >= limit {
				_, _ = line.Write(raw[at:limit])
				at = limit
				break
			}
			searched := at
			at += found
			_, _ = line.Write(raw[searched:at])
			start := max(bytes.LastIndexByte(raw[:at], '\n')+1, at-around)
			shown, _, _ := bytes.Cut(raw[start:min(n, at+len(needle)+around)], []byte("\n"))
			m := match{int(line), base + int64(start), strings.ToValidUTF8(string(shown), "")}
			row := framing.Clip(fmt.Sprintf("\nLine %d, offset %d:\n%s", m.Line, m.Offset, framing.Body(framing.Line(m.Text))), room)
			if len(e.Matches) == most || !framing.Fits(rows.String()+row, room) {
				e.End = base + int64(max(start, searched))
				e.Next = &e.End
				break
			}
			rows.WriteString(row)
			e.Matches, at = append(e.Matches, m), start+len(shown)
		}
		done = base + int64(at)
	}
	return fmt.Sprintf("%s in bytes %d-%d.%s", framing.Plural(len(e.Matches), "hit"), e.Start, e.End, &rows), nil
}

// lineCounter counts the line breaks that are written to it.
type lineCounter int

func (n *lineCounter) Write(p []byte) (int, error) {
	*n += lineCounter(bytes.Count(p, []byte("\n")))
	return len(p), nil
}

// foldASCII lower-cases without changing any offset, which Unicode's folding would.
func foldASCII(into, text []byte) []byte {
	into = append(into, text...)
	for i, b := range into {
		if 'A' <= b && b <= 'Z' {
			into[i] = b + 'a' - 'A'
		}
	}
	return into
}
