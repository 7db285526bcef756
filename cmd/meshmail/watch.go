package main

import (
	"errors"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/mesh/observe"
)

// colours are the terminal's own, by the kind of message.
var colours = map[message.Kind]string{message.DM: "\x1b[1;34m", message.Anycast: "\x1b[1;35m", message.Channel: "\x1b[1;32m"}

func watchCommand(s *settings) *cobra.Command {
	cmd := &cobra.Command{
		Use: "watch", Short: "Print the space's messages as they are sent", Args: takes(0, 0),
		Long: "Print the space's messages as they are sent, and clear none. With --creds, only what that agent may read.",
		Example: `  meshmail watch --with bob
  meshmail watch --kind anycast --json | jq .text`,
	}
	var filter observe.Filter
	f := cmd.Flags()
	f.StringVar(&filter.With, "with", "", "only what the agent `NAME` sends or is sent")
	f.StringVar(&filter.Channel, "channel", "", "only the posts in `CHANNEL`")
	f.StringVar(&filter.Role, "role", "", "only the requests to `ROLE`") // it hides the shared --role
	f.StringVar((*string)(&filter.Kind), "kind", "", "only dm, anycast or channel")
	f.StringVar(&filter.Query, "query", "", "only messages that hold `TEXT`, in any letter case")
	last := f.Uint16("last", 10, "start with `N` earlier messages")
	colour := f.String("color", "auto", "always, never, or auto: on a terminal, unless NO_COLOR is set")
	oneOf(cmd, "kind", "dm", "anycast", "channel")
	oneOf(cmd, "color", "auto", "always", "never")
	cmd.RunE = s.action(func(cmd *cobra.Command, _ []string) error {
		if filter.Kind != "" && colours[filter.Kind] == "" || !slices.Contains([]string{"auto", "always", "never"}, *colour) {
			return usage{errors.New("--kind is dm, anycast or channel, and --color is auto, always or never")}
		}
		coloured := *colour == "always" || *colour == "auto" && os.Getenv("NO_COLOR") == "" && onTerminal()
		show := func(it message.Item) error { return s.print(cmd, watched(it, coloured), it) }
		return s.observe(cmd, func(o *observe.Observer) error {
			if err := o.Check(cmd.Context(), &filter); err != nil {
				return err
			}
			earlier := map[string]bool{}
			return o.Follow(cmd.Context(), filter, func(e observe.Event) error {
				switch {
				case e.Following:
					items, err := o.Recent(cmd.Context(), filter, time.Time{}, int(*last))
					for _, it := range items {
						earlier[it.ID], err = true, errors.Join(err, show(it))
					}
					cmd.PrintErrf("Watching space %s. Ctrl-C ends it.\n", s.Space)
					return err
				case e.Missed:
					cmd.PrintErrln("Some messages may be missing here. Their readers still get them.")
				case !earlier[e.Message.ID]:
					return show(*e.Message)
				}
				return nil
			})
		})
	})
	return s.prints(cmd)
}

func watched(it message.Item, coloured bool) string {
	when := time.TimeOnly
	if time.Since(it.Time) > 12*time.Hour {
		when = time.DateTime
	}
	it.Text = strings.TrimRight(it.Text, "\r\n")
	label, body, _ := strings.Cut(framing.Frame(it, it.Time, message.DefaultBudget), "\n")
	if coloured {
		label = colours[it.Kind] + label + "\x1b[0m"
	}
	return it.Time.Local().Format(when) + " " + label + "\n" + body
}
