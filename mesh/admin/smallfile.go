package admin

import (
	"errors"
	"io"
	"os"
	"strings"
	"time"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/meshmail/meshmail/mesh/message"
)

const (
	// MaxSmallFile is the limit on a key, a bundle of authorities or a file of settings.
	MaxSmallFile = 4 << 20
	// maxListFile is the limit on a file that grows with use. It leaves room for a pool of 1,000 with dozens of roles.
	maxListFile = 32 << 20

	// writerWait is how long a named pipe may have no writer.
	writerWait = 2 * time.Second
	// pipeWait is how long a pipe may take to end. Its writer may be asking for a passphrase.
	pipeWait = time.Minute
)

// ReadSmallFile returns the text of a file, pipe or device, and refuses one of over limit bytes
// without loading it. A byte-order mark is followed and removed.
func ReadSmallFile(path string, limit int64) ([]byte, error) {
	info, err := os.Stat(path)
	if err != nil {
		return nil, err
	}
	if info.Size() > limit {
		return nil, overLimit(path, limit)
	}
	if info.Mode().IsRegular() {
		return readText(path, limit, func() {})
	}
	// Opening or reading these can block for ever, and cannot be interrupted on every system.
	var text []byte
	ended, giveUp := make(chan error, 1), time.NewTimer(writerWait)
	defer giveUp.Stop()
	go func() {
		var err error
		text, err = readText(path, limit, func() { giveUp.Reset(pipeWait) })
		ended <- err
	}()
	select {
	case err := <-ended:
		return text, err
	case <-giveUp.C:
		return nil, message.Invalid.Errorf("%s is a pipe or device that nothing writes to, or that does not end", path)
	}
}

func readText(path string, limit int64, opened func()) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	opened()
	data, err := io.ReadAll(io.LimitReader(file, limit+1))
	if err != nil {
		return nil, err
	}
	if int64(len(data)) > limit {
		return nil, overLimit(path, limit)
	}
	data, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	return data, err
}

func overLimit(path string, limit int64) error {
	return message.Invalid.Errorf("%s is over the limit of %d MiB for such a file: is it the right one?", path, limit>>20)
}

// AddToList appends words, if there are any, to a file that it opens with more flags, and returns all of its words. Processes may do so at once.
func AddToList(path string, flags int, words ...string) ([]string, error) {
	if len(words) > 0 {
		file, err := os.OpenFile(path, os.O_CREATE|os.O_APPEND|os.O_WRONLY|flags, 0o600)
		if err != nil {
			return nil, err
		}
		_, err = file.WriteString("\n" + strings.Join(words, "\n") + "\n") // the last line may lack its end
		if err = errors.Join(err, file.Close()); err != nil {
			return nil, err
		}
	}
	text, err := ReadSmallFile(path, maxListFile)
	return strings.Fields(string(text)), err
}
