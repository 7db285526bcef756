package cli

import (
	"slices"
	"strconv"
	"strings"
)

// childEnv holds no credential or setting of the mesh, only the depth. It drops
// PWD, which OpenCode would take for its folder.
func (e Executor) childEnv(depth int) []string {
	env := slices.DeleteFunc(slices.Clone(e.Env), func(v string) bool {
		return strings.HasPrefix(v, "MESHMAIL_") || strings.HasPrefix(v, "NATS_") || strings.HasPrefix(v, "PWD=")
	})
	return append(env, DepthVariable+"="+strconv.Itoa(max(0, depth)+1))
}

// lookup returns a variable's last value, which is the one that a child gets.
func lookup(env []string, name string) string {
	for _, v := range slices.Backward(env) {
		if value, ok := strings.CutPrefix(v, name+"="); ok {
			return value
		}
	}
	return ""
}
