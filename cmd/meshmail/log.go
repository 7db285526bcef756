package main

import (
	"errors"
	"io"
	"log/slog"
	"regexp"
	"strings"
	"sync"
)

// secret matches an artifact's id, which is its key and can be part of an error, and NATS's seeds and tokens.
var secret = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`art_[\w-]{40,}|\bS[OAU][A-Z2-7]{56}\b|\beyJ[\w.-]{40,}`)
})

// redacting takes a log record at a time.
type redacting struct{ io.Writer }

func (r redacting) Write(record []byte) (int, error) {
	_, err := r.Writer.Write(secret().ReplaceAll(record, []byte("[secret]")))
	return len(record), err
}

func newLog(to io.Writer, format, level string) (*slog.Logger, error) {
	var least slog.Level
	if err := least.UnmarshalText([]byte(level)); err != nil {
		return nil, errors.New("--log-level is debug, info, warn or error")
	}
	switch options := (&slog.HandlerOptions{Level: least}); strings.ToLower(format) {
	case "text":
		return slog.New(slog.NewTextHandler(redacting{to}, options)), nil
	case "json":
		return slog.New(slog.NewJSONHandler(redacting{to}, options)), nil
	}
	return nil, errors.New("--log-format is text or json")
}
