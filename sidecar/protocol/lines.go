package protocol

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"sync"
	"unicode/utf8"

	"github.com/creachadair/jrpc2"

	"github.com/meshmail/meshmail/mesh/message"
)

// Limits on one line.
const (
	MaxLine  = 32 << 20
	MaxDepth = 64
)

// Lines carries one JSON value a line. It is a jrpc2 channel.
type Lines struct {
	in *bufio.Reader
	io.Closer

	mu  sync.Mutex
	out io.Writer
}

// NewLines returns the channel over a connection.
func NewLines(conn io.ReadWriteCloser) *Lines {
	return &Lines{in: bufio.NewReaderSize(conn, 64<<10), Closer: conn, out: conn}
}

// Send writes one value. It is safe for concurrent use.
func (l *Lines) Send(value []byte) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, err := l.out.Write(append(value, '\n'))
	return err
}

// Recv returns the next line that is not blank, unchecked.
func (l *Lines) Recv() ([]byte, error) { return l.recv(func() {}) }

// recv drops a line past MaxLine, calling tooLong as soon as it is known to be.
func (l *Lines) recv(tooLong func()) ([]byte, error) {
	var line []byte
	for dropping := false; ; {
		piece, err := l.in.ReadSlice('\n')
		if !dropping && len(line)+len(bytes.TrimRight(piece, "\r\n")) > MaxLine {
			line, dropping = nil, true
			tooLong()
		}
		if !dropping {
			line = append(line, piece...)
		}
		if errors.Is(err, bufio.ErrBufferFull) {
			continue
		}
		if line = bytes.TrimSpace(bytes.TrimPrefix(line, []byte("\ufeff"))); len(line) > 0 {
			return line, nil
		}
		if err != nil {
			return nil, err
		}
		dropping = false
	}
}

// RecvRequest is Recv for a server: it answers a line that is too long, too deep
// or not UTF-8 with an error of its own, and goes on to the next.
func (l *Lines) RecvRequest() ([]byte, error) {
	for {
		line, err := l.recv(func() {
			l.Refuse(nil, ToWire(message.TooLarge.Errorf("the line is over the limit of %d MiB", MaxLine>>20)))
		})
		switch {
		case err != nil:
			return nil, err
		case !utf8.Valid(line):
			l.Refuse(line, &jrpc2.Error{Code: jrpc2.ParseError, Message: "the line is not valid UTF-8"})
		case tooDeep(line):
			l.Refuse(line, ToWire(message.TooLarge.Errorf("the line nests deeper than the limit of %d", MaxDepth)))
		default:
			return line, nil
		}
	}
}

// Refuse answers under the line's id if it has one, so that its caller is not left waiting.
func (l *Lines) Refuse(line []byte, why *jrpc2.Error) {
	var request struct{ ID any }
	dec := json.NewDecoder(bytes.NewReader(line))
	dec.UseNumber()
	_ = dec.Decode(&request)
	switch request.ID.(type) {
	case string, json.Number:
	default:
		request.ID = nil
	}
	answer, _ := json.Marshal(map[string]any{"jsonrpc": jrpc2.Version, "id": request.ID, "error": why})
	_ = l.Send(answer) // a broken connection shows at the next read
}

func tooDeep(line []byte) bool {
	if bytes.Count(line, []byte("["))+bytes.Count(line, []byte("{")) <= MaxDepth {
		return false
	}
	depth, quoted := 0, false
	for i := 0; i < len(line) && depth <= MaxDepth; i++ {
		switch b := line[i]; {
		case b == '"':
			quoted = !quoted
		case quoted && b == '\\':
			i++
		case !quoted && (b == '[' || b == '{'):
			depth++
		case !quoted && (b == ']' || b == '}'):
			depth--
		}
	}
	return depth > MaxDepth
}
