package message

import (
	"errors"
	"fmt"
)

// Code is the stable part of an error. errors.Is(err, code) holds on both
// sides of a sidecar's socket.
type Code string

// The codes, as docs/protocol.md lists them.
const (
	Invalid     Code = "invalid"
	TooLarge    Code = "too_large"
	NotFound    Code = "not_found"
	Full        Code = "full"
	Conflict    Code = "conflict"
	Denied      Code = "denied"
	Unreachable Code = "unreachable"
	Internal    Code = "internal"
)

func (c Code) Error() string { return string(c) }

// Errorf returns an error that carries the code and reads as the text alone.
func (c Code) Errorf(format string, args ...any) error {
	return coded{c, fmt.Errorf(format, args...)}
}

type coded struct {
	code Code
	error
}

func (e coded) Unwrap() []error { return []error{e.code, e.error} }

// CodeOf returns err's outermost code, or Internal.
func CodeOf(err error) Code {
	if code, ok := errors.AsType[Code](err); ok {
		return code
	}
	return Internal
}
