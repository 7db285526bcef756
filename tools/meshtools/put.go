package meshtools

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh/artifact"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/tools"
)

// Resolve implements tools.Resolver.
func (s Session) Resolve(ctx context.Context, ref tools.Reference, limit int) (string, error) {
	if ref.Artifact == "" {
		return "", message.Invalid.Errorf("only a plan has a deliverable")
	}
	text, err := s.Artifacts.Text(ctx, ref.Artifact, limit)
	if errors.Is(err, message.TooLarge) || errors.Is(err, message.Invalid) {
		err = fmt.Errorf("%w; attach it instead", err)
	}
	return text, err
}

type putArgs struct {
	Text *string `json:"text,omitempty"`
	File string  `json:"file,omitempty" jsonschema:"a path inside the working folder"`
	Name string  `json:"name,omitempty" max:"200"`
}

func (s Session) put(ctx context.Context, args putArgs) (_ tools.Result, err error) {
	var info artifact.Info
	switch {
	case (args.Text == nil) == (args.File == ""):
		err = message.Invalid.Errorf("give either text or file")
	case args.Text != nil:
		info, err = s.Artifacts.Put(ctx, cmp.Or(args.Name, "text"), strings.NewReader(*args.Text))
	default:
		var file *os.File
		if file, err = s.openInside(args.File); err == nil {
			defer func() { _ = file.Close() }()
			info, err = s.Artifacts.PutFile(ctx, args.Name, file)
		}
	}
	return tools.Result{Text: "Stored " + describeArtifact(info), Data: info}, err
}

// describeArtifact puts an artifact's id, size and name on one line.
func describeArtifact(info artifact.Info) string {
	return fmt.Sprintf("%s: %d bytes, %s, named %.80q.", info.ID, info.Size, framing.Plural(info.Lines, "line"), framing.Line(info.Name))
}

// openInside opens a regular file that no path or link takes out of the working folder.
func (s Session) openInside(path string) (*os.File, error) {
	refuse := func(why any) (*os.File, error) {
		return nil, message.Invalid.Errorf("file %s cannot be stored: %v", message.Quote(path), why)
	}
	inside := path
	if filepath.IsAbs(path) {
		inside, _ = filepath.Rel(s.Dir, path)
	}
	// The working folder may be the user's home, with the mesh's keys in it.
	target, _ := filepath.EvalSymlinks(s.Dir + "/" + inside)
	if private, err := filepath.EvalSymlinks(s.Private); err == nil && strings.HasPrefix(target, private+"/") {
		return refuse("it is in meshmail's own folder")
	}
	root, err := os.OpenRoot(s.Dir)
	if err != nil {
		return refuse(err)
	}
	defer func() { _ = root.Close() }()
	// Opening a named pipe would otherwise wait for a writer.
	file, err := root.OpenFile(inside, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return refuse(fmt.Sprintf("%v (it must be inside %s)", errors.Unwrap(err), s.Dir))
	}
	if stat, err := file.Stat(); err != nil || !stat.Mode().IsRegular() {
		_ = file.Close()
		return refuse("it is not a regular file")
	}
	return file, nil
}
