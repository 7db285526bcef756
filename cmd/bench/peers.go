package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"
)

// description tells how to drive another MCP mail server. docs/speed.md has its form.
type description struct {
	Name    string
	Command []string
	Env     []string
	// Join runs once in each server. Address finds the reader's address in the answer of Find, called by the sender.
	Join, Find, Send, Read step
	Address                string
}

// step is a tool call in whose arguments $NAME, $TO and $TEXT are replaced.
type step struct {
	Tool      string
	Arguments map[string]string
}

func (s step) run(on server, values map[string]string) string {
	if s.Tool == "" {
		return ""
	}
	args := object{}
	for key, value := range s.Arguments {
		args[key] = os.Expand(value, func(name string) string { return values[name] })
	}
	return on.tool(s.Tool, args)
}

// peers measures each described server by turns with meshmail, driven the same way.
func peers(r *rig) {
	ours := description{
		Name: "meshmail", Command: []string{r.binary, "mcp", "--home", string(r.home), "--space", space, "--as", "$NAME"},
		Send: step{"mesh_dm", map[string]string{"to": "$TO", "text": "$TEXT"}}, Read: step{Tool: "mesh_inbox"},
	}
	for path := range strings.FieldsFuncSeq(peerFiles, func(r rune) bool { return r == ',' }) {
		var theirs description
		check(json.Unmarshal(must(os.ReadFile(path)), &theirs))
		a, b := r.drive(ours), r.drive(theirs)
		for i, row := range []string{"send", "send, then explicit read", "start to first answer"} {
			all := interleave(20, a.trials[i], b.trials[i])
			reportTime(row+" (vs "+theirs.Name+")", "MCP", all[0].median(), all[1].median())
		}
		reportAmount("idle (vs "+theirs.Name+")", "MCP", "MiB", a.idle, b.idle)
	}
}

type driven struct {
	trials []trial
	idle   float64
}

func (r *rig) drive(d description) driven {
	start := func(name string) server {
		argv := slices.Clone(d.Command)
		if i := slices.Index(argv, "$NAME"); i >= 0 {
			argv[i] = name
		}
		cmd := exec.CommandContext(r.ctx, argv[0], argv[1:]...)
		cmd.Env = append([]string{"HOME=" + string(r.home)}, d.Env...)
		s := r.serve(cmd)
		d.Join.run(s, map[string]string{"NAME": name})
		d.Read.run(s, nil)
		return s
	}
	values, spare, sent := map[string]string{"TO": r.name()}, r.name(), 0
	reader, sender := start(values["TO"]), start(r.name())
	if d.Address != "" {
		values["TO"] = regexp.MustCompile(d.Address).FindStringSubmatch(d.Find.run(sender, values))[1]
	}
	send := func() string {
		sent++
		mark := fmt.Sprintf("message-%06d ", sent)
		values["TEXT"] = mark + prose(1024-len(mark))
		d.Send.run(sender, values)
		return mark
	}
	return driven{idle: r.residentMiB(reader.cmd.Process.Pid), trials: []trial{
		settled(func() { send() }),
		settled(func() {
			// A server that pushes as well may have taken it first; that sample stands as a miss.
			for mark, tries := send(), 0; !strings.Contains(d.Read.run(reader, nil), mark) && tries < 3; {
				tries++
			}
		}),
		func() time.Duration {
			var s server
			defer func() { s.end() }()
			return timed(func() { s = start(spare) })
		},
	}}
}
