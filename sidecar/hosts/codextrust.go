package hosts

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/tidwall/gjson"
)

// Codex records the user's trust in a hook in config.toml, under
// hooks.state."FILE:EVENT:GROUP:INDEX", and skips a hook that has no such entry.

var (
	codexTrustKey = regexp.MustCompile(`^(.*):(\w+:\d+:\d+)$`)
	wordStart     = regexp.MustCompile(`\B[A-Z]`)
)

// codexHook is a hook, with its event and its place as Codex writes them.
type codexHook struct {
	event, place string
	gjson.Result
}

func codexHooks(file []byte) (hooks []codexHook) {
	for event, groups := range gjson.GetBytes(file, "hooks").Map() {
		event = strings.ToLower(wordStart.ReplaceAllString(event, "_$0"))
		for g, group := range groups.Array() {
			for i, h := range group.Get("hooks").Array() {
				hooks = append(hooks, codexHook{event, fmt.Sprintf("%s:%d:%d", event, g, i), h})
			}
		}
	}
	return hooks
}

// codexMoves returns the new place of each hook that an edit moves, and "" for each that it removes.
func codexMoves(before, after []codexHook) map[string]string {
	moves := map[string]string{}
	for _, h := range before {
		i := slices.IndexFunc(after, func(a codexHook) bool { return a.event == h.event && a.Raw == h.Raw })
		if i < 0 {
			moves[h.place] = ""
			continue
		}
		if after[i].place != h.place {
			moves[h.place] = after[i].place
		}
		after = slices.Delete(after, i, i+1)
	}
	return moves
}

// codexPlace splits a key of hooks.state. The place is empty if the key is about another file.
func (s *Setup) codexPlace(key string) (file, place string) {
	if m := codexTrustKey.FindStringSubmatch(key); m != nil && followLinks(m[1]) == followLinks(s.codexFile("hooks.json")) {
		return m[1], m[2]
	}
	return "", ""
}

// moveCodexTrust has each entry follow its hook. It trusts nothing that the user had not.
func (s *Setup) moveCodexTrust(d *draft, config object, moves map[string]string) {
	state, renamed, removed := tomlTable(config, "hooks", "state"), map[string]string{}, 0
	for _, key := range slices.Sorted(maps.Keys(state)) {
		file, place := s.codexPlace(key)
		switch to, moved := moves[place]; {
		case to != "":
			renamed[key] = file + ":" + to
			d.differences = append(d.differences, fmt.Sprintf("~ hooks.state.%q: the trust follows its hook to %s", key, to))
		case moved, place != "" && slices.Contains(slices.Collect(maps.Values(moves)), place):
			d.removeTOML("hooks", "state", key)
			d.differences = append(d.differences, fmt.Sprintf("- hooks.state.%q", key))
			removed++
		}
	}
	if d.renameTOML([]string{"hooks", "state"}, renamed); removed > 0 && removed == len(state) {
		d.removeTOML("hooks", "state")
	}
}

// untrustedCodexHooks counts meshmail's hooks that Codex will skip.
func (s *Setup) untrustedCodexHooks() (n int) {
	trusted := map[string]string{}
	state, _ := lookUp(s.codexFile("config.toml"), "hooks.state")
	for key, entry := range state.Map() {
		if _, place := s.codexPlace(key); entry.Get("enabled").Type != gjson.False {
			trusted[place] = entry.Get("trusted_hash").Str
		}
	}
	file, _ := lookUp(s.codexFile("hooks.json"), "@this")
	ours := regexp.MustCompile(s.hookPattern("codex"))
	for _, h := range codexHooks([]byte(file.Raw)) {
		if ours.MatchString(h.Raw) && trusted[h.place] != h.hash() {
			n++
		}
	}
	return n
}

// hash is what Codex records for a hook of meshmail's form, so that a changed command loses its trust.
func (h codexHook) hash() string {
	handler := object{"type": "command", "command": h.Get("command").Str, "timeout": h.Get("timeout").Int(), "async": false}
	return fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(compact(object{"event_name": h.event, "hooks": []object{handler}}))))
}
