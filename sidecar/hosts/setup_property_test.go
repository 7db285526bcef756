package hosts

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"github.com/pelletier/go-toml/v2"
	"github.com/tailscale/hujson"
	"go.yaml.in/yaml/v3"
	"pgregory.net/rapid"
)

// snapshot returns the mode of everything in a folder, with a file's content or a link's target.
func snapshot(t rapid.TB, dir string) map[string]string {
	all := map[string]string{}
	if err := filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && path != dir {
			content, notLink := os.Readlink(path)
			if notLink != nil {
				content = get(path)
			}
			all[path] = fmt.Sprint(info.Mode(), " ", content)
		}
		return err
	}); err != nil {
		t.Fatal(err)
	}
	return all
}

func oneOf[T any](t *rapid.T, choices ...T) T { return rapid.SampledFrom(choices).Draw(t, "choice") }

func someOf(t *rapid.T, choices ...string) []string {
	return rapid.Permutation(choices).Draw(t, "order")[:rapid.IntRange(0, len(choices)).Draw(t, "count")]
}

func genJSON(t *rapid.T, d dialect) string {
	gaps := []string{"", " ", "\n", "\n  ", "\n\t", " \n\n    "}
	if d.comments {
		gaps = append(gaps, " // a note, \n", "/* a } note */", "\n  // a line\n  ")
	}
	gap := func() string { return oneOf(t, gaps...) }
	list := func(brackets string, items ...string) string {
		items = someOf(t, items...)
		for i := range items {
			items[i] = gap() + items[i] + gap()
		}
		if d.trailingCommas && len(items) > 0 && oneOf(t, false, true) {
			items = append(items, "")
		}
		return brackets[:1] + strings.Join(items, ",") + gap() + brackets[1:]
	}
	groups := func() string {
		return list("[]", `{"hooks": []}`, `{"matcher": "x", "hooks": `+list("[]", `{"type": "command", "command": "lint $FILE"}`)+`}`)
	}
	servers := list("{}", `"tracker": {"command": "t", "env": {"A": "${TOKEN}", "B": "secret"}}`, `"meshmail2": {}`)
	return oneOf(t, "", " \n", gap()+list("{}", `"unknown": [1.0, 1e3, "\u00e9\/é", null]`, `"mcpServers":`+gap()+servers, `"mcp": `+servers,
		`"permissions": `+list("{}", `"deny": []`, `"allow": `+list("[]", `"Bash(ls)"`, `"mcp__meshmail"`)),
		`"hooks": `+list("{}", `"Stop": `+groups(), `"SessionStart": `+groups(), `"Other": `+groups()))+gap())
}

func genTOML(t *rapid.T) string {
	top := someOf(t, "# a note\n", "\n", "model = 'm' # pinned\n", "text = \"\"\"\n[mcp_servers.meshmail]\n\"\"\"\n", "list = [\n  1, # one\n]\n")
	tables := []string{"[projects.\"/a b\"]\ntrust_level = \"trusted\"\n", "\n[[skills]]\n  path = 'é'\n", "# [mcp_servers.spare]\n", "\n\n"}
	servers := oneOf(t, "", "mcp_servers = {}\n", "mcp_servers = { a = { command = 'secret' } } # inline\n", "mcp_servers.a.command = '${TOKEN}'\n")
	if servers == "" {
		tables = append(tables, "[mcp_servers]\n", "\n# ask first\n[ mcp_servers.'tracker' ]\nenv = { A = \"secret\" } # why\nowner = 1\n")
	}
	return strings.Join(slices.Concat(top, []string{servers}, someOf(t, tables...)), "")
}

func genYAML(t *rapid.T) string {
	enabled := oneOf(t, "", " # none", " ~", " null", " []", " [é, b] # two", "\n  - a", "\n      # mine\n      - 'a' # first\n      - b", " [\n    a,\n    ]")
	section := "\n" + strings.Join(someOf(t, "  enabled:"+enabled+"\n", "  disabled: [c]\n", "  # a note\n", "  entries: {}\n"), "")
	plugins := "plugins:" + oneOf(t, section, section, " {}\n", " ~\n", " {é: 1, enabled: [a]}\n", " {disabled: []}\n")
	return oneOf(t, "", "---\n") + strings.Join(someOf(t, plugins, "# mine\n", "\n", "key: secret\n", "url: ${TOKEN}\n", "text: |\n  plugins:\n"), "")
}

// place keeps a file in one of the ways that people keep dotfiles. With no text, it makes only links.
func place(t *rapid.T, path, store string, text *string) {
	dir, kept := filepath.Dir(path), filepath.Join(store, filepath.Base(path))
	err := os.MkdirAll(store, 0o755)
	how := oneOf(t, "plain", "absolute link", "relative link", "chain of links", "hard link", "linked folder")
	if how == "plain" && text == nil {
		return
	}
	if _, missing := os.Lstat(dir); how == "linked folder" && missing != nil {
		err = errors.Join(err, os.MkdirAll(filepath.Dir(dir), 0o755), os.Symlink(store, dir))
	}
	err = errors.Join(err, os.MkdirAll(dir, 0o755))
	modes := []fs.FileMode{0o600, 0o644, 0o666, 0o750}
	switch how {
	case "absolute link":
		err = errors.Join(err, os.Symlink(kept, path))
	case "relative link":
		from, _ := filepath.EvalSymlinks(dir)
		to, _ := filepath.EvalSymlinks(store)
		relative, _ := filepath.Rel(from, filepath.Join(to, filepath.Base(path)))
		err = errors.Join(err, os.Symlink(relative, path))
	case "chain of links":
		err = errors.Join(err, os.Symlink("last", kept), os.Symlink(kept, path))
	case "plain":
		modes = append(modes, 0o400)
	}
	if text != nil {
		err = errors.Join(err, os.WriteFile(path, []byte(*text), 0o600), os.Chmod(path, oneOf(t, modes...)))
		if how == "hard link" {
			err = errors.Join(err, os.Link(path, kept))
		}
	}
	if err != nil {
		t.Fatal(err)
	}
}

// othersIn parses a file, and returns what it says apart from meshmail's entries and empty containers.
func othersIn(t *rapid.T, path, text string) any {
	var all any
	var err error
	switch data := []byte(strings.TrimPrefix(text, byteOrderMark)); {
	case blank(data):
	case strings.HasSuffix(path, ".toml"):
		err = toml.Unmarshal(data, &all)
	case strings.HasSuffix(path, ".yaml"):
		err = yaml.Unmarshal(data, &all)
	default:
		if data, err = hujson.Standardize(append(data, '\n')); err == nil {
			err = json.Unmarshal(data, &all)
		}
	}
	if err != nil {
		t.Fatalf("%s: %v\n%s", path, err, text)
	}
	var prune func(any) any
	prune = func(v any) any {
		switch v := v.(type) {
		case object:
			command, _ := v["command"].(string)
			for key := range v {
				if v[key] = prune(v[key]); v[key] == nil || key == "meshmail" || strings.Contains(command, "meshmail' hook ") {
					delete(v, key)
				}
			}
			if matcher, _ := v["matcher"].(string); len(v) == 0 || strings.Contains(matcher, "_meshmail_") {
				return nil
			}
		case []any:
			var kept []any
			for _, item := range v {
				if item = prune(item); item != nil && item != "meshmail" && item != "mcp__meshmail" && item != "./meshmail-tui.ts" {
					kept = append(kept, item)
				}
			}
			if kept == nil {
				return nil
			}
			return kept
		}
		return v
	}
	return prune(all)
}

func TestConnectAddsOnlyItsEntriesAndDisconnectRestoresEveryByte(t *testing.T) {
	inJSON := func(d dialect) func(*rapid.T) string { return func(t *rapid.T) string { return genJSON(t, d) } }
	type file struct {
		name   string
		text   func(*rapid.T) string
		marked bool
	}
	for host, files := range map[string][]file{
		"claude":   {{".claude.json", inJSON(claudeJSON), claudeJSON.byteOrderMark}, {".claude/settings.json", inJSON(claudeJSON), claudeJSON.byteOrderMark}},
		"codex":    {{".codex/config.toml", genTOML, true}, {".codex/hooks.json", inJSON(dialect{}), false}},
		"gemini":   {{".gemini/settings.json", inJSON(geminiJSON), geminiJSON.byteOrderMark}},
		"opencode": {{".config/opencode/opencode.json", inJSON(opencodeJSON), opencodeJSON.byteOrderMark}, {".config/opencode/tui.jsonc", inJSON(opencodeJSON), opencodeJSON.byteOrderMark}},
		"hermes":   {{".hermes/config.yaml", genYAML, true}},
	} {
		t.Run(host, func(outer *testing.T) {
			outer.Setenv("TOKEN", "secret")
			rapid.Check(outer, func(t *rapid.T) {
				home, texts := emptyHome(outer), map[string]string{}
				for i, f := range files {
					text := strings.ReplaceAll(strings.TrimSuffix(f.text(t), oneOf(t, "", "\n")), "\n", oneOf(t, "\n", "\r\n"))
					if f.marked {
						text = oneOf(t, "", byteOrderMark) + text
					}
					path := filepath.Join(home, f.name)
					place(t, path, filepath.Join(home, fmt.Sprint("dotfiles", i)), oneOf(t, &text, &text, &text, nil))
					texts[path] = get(path)
				}
				run := func(s Setup) (said string, after map[string]string) {
					var out strings.Builder
					s.Program, s.Home, s.Out = "/opt/it's here/meshmail", stateHome(), &out
					if err := s.Run(outer.Context(), host); err != nil || strings.Contains(out.String(), "secret") {
						t.Fatalf("%v\n%s\n%q", err, &out, texts)
					}
					return out.String(), snapshot(t, home)
				}
				before := snapshot(t, home)
				if said, after := run(Setup{Connect: true, DryRun: true}); !maps.Equal(before, after) || !strings.Contains(said, "\n  + ") {
					t.Fatalf("a dry run said %q, and left %q", said, after)
				}
				_, connected := run(Setup{Connect: true, Flags: []string{"--role=a"}})
				for path, text := range texts {
					if now := get(path); now == text || !holdsInOrder(now, text) && host != "hermes" || !reflect.DeepEqual(othersIn(t, path, now), othersIn(t, path, text)) {
						t.Fatalf("%q became %q", text, now)
					}
				}
				for path, was := range before {
					if mode, _, _ := strings.Cut(was, " "); !strings.HasPrefix(connected[path], mode) {
						t.Fatalf("%s was %q and is %q", path, was, connected[path])
					}
				}
				if said, again := run(Setup{Connect: true, Flags: []string{"--role=a"}}); said != "" || !maps.Equal(connected, again) {
					t.Fatalf("a second connect said %q, and left %q", said, again)
				}
				run(Setup{Connect: true, Flags: []string{"--role=b"}})
				if in, err := Inspect(host); err != nil || !slices.Equal(in.Setup.Flags, []string{"--role=b"}) {
					t.Fatalf("with another role: %+v, %v", in, err)
				}
				for range 2 {
					if _, after := run(Setup{}); !maps.Equal(before, after) {
						t.Fatalf("before: %q\nafter:  %q", before, after)
					}
				}
			})
		})
	}
}

// holdsInOrder reports whether text came from old by adding alone, white space aside.
func holdsInOrder(text, old string) bool {
	for word := range strings.FieldsSeq(old) {
		for _, letter := range word {
			var found bool
			if _, text, found = strings.Cut(text, string(letter)); !found {
				return false
			}
		}
	}
	return true
}
