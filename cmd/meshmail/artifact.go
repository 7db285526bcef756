package main

import (
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh/artifact"
	"github.com/meshmail/meshmail/mesh/message"
)

func artifactCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use: "artifact", Short: "Store and fetch large content by its id", Args: cobra.NoArgs,
		RunE: func(*cobra.Command, []string) error { return errors.New("say put, get, list or remove") },
	}
	cmd.AddCommand(artifactPutCommand(s), artifactGetCommand(s), artifactListCommand(s), artifactRemoveCommand(s))
	return cmd
}

func putPath(cmd *cobra.Command, store *artifact.Store, name, path string) (artifact.Info, error) {
	if path == "-" {
		return store.PutFile(cmd.Context(), name, os.Stdin)
	}
	file, err := os.Open(path)
	if err != nil {
		return artifact.Info{}, err
	}
	defer func() { _ = file.Close() }()
	return store.PutFile(cmd.Context(), name, file)
}

// attach stores files, and returns their ids in order with those that are ids already.
func (s *settings) attach(cmd *cobra.Command, paths []string) (ids []string, err error) {
	if len(paths) > message.MaxAttachments {
		return nil, message.TooLarge.Errorf("a message carries at most %d attachments", message.MaxAttachments)
	}
	err = s.withArtifacts(cmd, func(store *artifact.Store) (err error) {
		for _, path := range paths {
			info := artifact.Info{ID: path}
			if !artifact.IsID(path) {
				if info, err = putPath(cmd, store, "", path); err != nil {
					return err
				}
			}
			ids = append(ids, info.ID)
		}
		return nil
	})
	return ids, err
}

func artifactPutCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use: "put FILE", Short: "Store a file, or with - standard input, and print its id", Args: takes(1, 1),
		Example:           "  git diff | meshmail artifact put - --name changes.diff",
		ValidArgsFunction: anyFile,
	}
	name := cmd.Flags().String("name", "", "the `NAME` that readers see (default: the file's)")
	cmd.RunE = s.action(func(cmd *cobra.Command, args []string) error {
		return s.withArtifacts(cmd, func(store *artifact.Store) error {
			info, err := putPath(cmd, store, *name, args[0])
			if err != nil {
				return err
			}
			return s.print(cmd, info.ID, info)
		})
	})
	return s.prints(cmd)
}

func artifactGetCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use: "get ID", Short: "Write an artifact out, checked against its digest", Args: takes(1, 1),
		Long:    "Write an artifact to a file or a pipe, byte for byte. On a terminal it is indented and made harmless.",
		Example: "  meshmail artifact get art_alice_… --output build.log",
	}
	output := cmd.Flags().StringP("output", "o", "", "write `FILE`, and only if the whole is sound")
	cmd.RunE = s.action(func(cmd *cobra.Command, args []string) error {
		return s.withArtifacts(cmd, func(store *artifact.Store) error {
			r, err := store.Open(cmd.Context(), args[0])
			switch {
			case err != nil:
				return err
			case *output != "":
				return save(*output, 0o666, func(w io.Writer) error { _, err := r.WriteTo(w); return err })
			case onTerminal():
				var text strings.Builder
				if _, err := r.WriteTo(&text); err != nil {
					return err
				}
				return s.print(cmd, framing.Body(text.String()), nil)
			}
			_, err = r.WriteTo(cmd.OutOrStdout())
			return err
		})
	})
	return cmd
}

func artifactListCommand(s *settings) *cobra.Command {
	return s.prints(&cobra.Command{
		Use: "list", Short: "List your artifacts, and what still needs each", Args: takes(0, 0),
		Example: "  meshmail artifact list --as alice",
		RunE: s.action(func(cmd *cobra.Command, _ []string) error {
			return s.withArtifacts(cmd, func(store *artifact.Store) error {
				entries, err := store.List(cmd.Context())
				if err != nil {
					return err
				}
				var text strings.Builder
				var total int64
				for _, e := range entries {
					fmt.Fprintf(&text, "%s  %d bytes, used %s ago", e.ID, e.Size, framing.Age(time.Since(e.Used)))
					if total += e.Size; e.NeededBy != "" {
						fmt.Fprintf(&text, ", needed by %s", e.NeededBy)
					}
					if e.Name != "" {
						fmt.Fprintf(&text, ", named %.80q", framing.Line(e.Name))
					}
					text.WriteString("\n")
				}
				fmt.Fprintf(&text, "%s, %d bytes of a quota of %d MiB.", framing.Plural(len(entries), "artifact"), total, store.Quota>>20)
				return s.print(cmd, text.String(), map[string]any{"artifacts": entries})
			})
		}),
	})
}

func artifactRemoveCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use: "remove ID...", Short: "Delete some of your artifacts", Args: takes(1, math.MaxInt),
		Long:    "Delete some of your artifacts. It deletes none if unread mail, an open request, a dead letter or a running plan needs one.",
		Example: "  meshmail artifact remove art_alice_…",
	}
	force := cmd.Flags().Bool("force", false, "delete even what is still needed")
	cmd.RunE = s.action(func(cmd *cobra.Command, ids []string) error {
		ids = slices.Compact(slices.Sorted(slices.Values(ids)))
		return s.withArtifacts(cmd, func(store *artifact.Store) error {
			if err := store.Remove(cmd.Context(), ids, *force); err != nil {
				return err
			}
			return s.print(cmd, "Removed "+framing.Plural(len(ids), "artifact")+".", map[string]any{"removed": ids})
		})
	})
	return s.prints(cmd)
}
