package protocol

import (
	"bufio"
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
	"sync"
	"unicode/utf8"

	"github.com/creachadair/jrpc2"
)

// Lines carries one JSON value a line.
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

// RecvRequest is Recv for a server: it answers a line that is past a limit or
// not UTF-8 with an error of its own, and goes on to the next.
func (l *Lines) RecvRequest() ([]byte, error) {
	for {
		line, err := l.recv(func() { l.Refuse(nil, ToWire(ErrLongLine)) })
		if err != nil {
			return nil, err
		}
		if !utf8.Valid(line) {
			l.Refuse(line, &jrpc2.Error{Code: jrpc2.ParseError, Message: "the line is not valid UTF-8"})
		} else if err := CheckJSON(line, MaxValues); err != nil {
			l.Refuse(line, ToWire(err))
		} else {
			return line, nil
		}
	}
}

// Refuse answers under the line's id if it has one, so that its caller is not left waiting.
func (l *Lines) Refuse(line []byte, why *jrpc2.Error) {
	var request struct{ ID json.RawMessage }
	_ = json.Unmarshal(line, &request)
	id := string(request.ID)
	if !utf8.ValidString(id) || strings.IndexAny(id, `"-0123456789`) != 0 {
		id = ""
	}
	_ = l.Send(Refusal(id, why)) // a broken connection shows at the next read
}

// Refusal returns the error response for an id, which is in JSON, or empty for none.
func Refusal(id string, why *jrpc2.Error) []byte {
	encoded, _ := json.Marshal(why)
	return fmt.Appendf(nil, `{"error":%s,"id":%s,"jsonrpc":"2.0"}`, encoded, cmp.Or(id, "null"))
}
