package main

import (
	"bufio"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/meshmail/meshmail/framing"
)

// print writes the text, or with --json the data.
func (s *settings) print(cmd *cobra.Command, text string, data any) error {
	if s.json {
		encoded, err := json.Marshal(data)
		if err != nil {
			return err
		}
		text = framing.JSON(encoded)
	}
	// A full pipe must not keep an interrupted command alive, with whatever it has leased.
	printed := make(chan error, 1)
	go func() {
		_, err := fmt.Fprintln(cmd.OutOrStdout(), text)
		printed <- err
	}()
	select {
	case err := <-printed:
		return err
	case <-cmd.Context().Done():
	}
	select {
	case err := <-printed: // such as the report of an interrupted run
		return err
	case <-time.After(time.Second):
		return cmd.Context().Err()
	}
}

// prints gives a command the --json flag.
func (s *settings) prints(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().BoolVar(&s.json, "json", false, "print the data as JSON")
	if cmd.ValidArgsFunction == nil {
		cmd.ValidArgsFunction = cobra.NoFileCompletions
	}
	return cmd
}

func onTerminal() bool { return term.IsTerminal(int(os.Stdout.Fd())) }

// agree asks the person whether to go on in spite of a warning. verb is what would be done, such as "Forget".
func agree(cmd *cobra.Command, warning, verb string) error {
	if !term.IsTerminal(int(os.Stdin.Fd())) {
		return errors.New(warning + "; --yes " + strings.ToLower(verb) + "s it all the same")
	}
	cmd.PrintErr(warning + ". " + verb + " it all the same? [y/N] ")
	answers := make(chan string, 1)
	go func() { line, _ := bufio.NewReader(os.Stdin).ReadString('\n'); answers <- line }()
	select {
	case line := <-answers:
		if answer := strings.ToLower(strings.TrimSpace(line)); answer == "y" || answer == "yes" {
			return nil
		}
	case <-cmd.Context().Done():
	}
	return errors.New("nothing was done")
}

// save replaces a file, and only if write succeeds.
func save(path string, mode os.FileMode, write func(io.Writer) error) error {
	// Renaming over a device or a link would replace it.
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("%s is not a regular file, so it is not replaced", path)
	}
	file, err := renameio.NewPendingFile(path, renameio.WithPermissions(mode), renameio.WithTempDir(filepath.Dir(path)))
	if err != nil {
		return fmt.Errorf("%s cannot be written: %w", path, cmp.Or(errors.Unwrap(err), err))
	}
	defer func() { _ = file.Cleanup() }()
	if err := write(file); err != nil {
		return err
	}
	return file.CloseAtomicallyReplace()
}
