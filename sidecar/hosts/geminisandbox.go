package hosts

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strings"
)

// inspectGeminiSandbox reports the sandbox that holds all of Gemini CLI, and so its servers and hooks too.
func inspectGeminiSandbox(in *Inspection, files []string, dir string) {
	file, setting := lastSet(files, "tools.sandbox")
	kind, source, mend := setting.String(), "tools.sandbox", editCommand(file)
	if setting.IsObject() {
		if _, enabled := lastSet(files, "tools.sandbox.enabled"); enabled.Bool() {
			_, command := lastSet(files, "tools.sandbox.command")
			kind = cmp.Or(command.Str, "true")
		} else {
			kind = ""
		}
	}
	if value, undo := geminiVariable("GEMINI_SANDBOX", dir, files[0]); value != "" {
		kind, source, mend = strings.ToLower(value), "GEMINI_SANDBOX", undo
	}
	switch {
	case slices.Contains([]string{"", "0", "false"}, kind):
	case kind == "sandbox-exec", runtime.GOOS == "darwin" && (kind == "1" || kind == "true"):
		inspectSeatbelt(in, files, dir)
	default:
		in.Obstacles = append(in.Obstacles, Obstacle{
			Text: source + " runs it in a container, without meshmail's program, home and hooks, so " + noTools + ": turn that off", Mend: mend,
		})
	}
}

func inspectSeatbelt(in *Inspection, files []string, dir string) {
	if profile, undo := geminiVariable("SEATBELT_PROFILE", dir, files[0]); regexp.MustCompile(`^((restrictive|strict)-open|\w+-proxied)$`).MatchString(profile) {
		in.Obstacles = append(in.Obstacles, Obstacle{Text: "its sandbox profile " + profile + " refuses meshmail's sockets, so " + noTools + ": use permissive-open", Mend: undo})
	}
	file, allowed := lastSet(files, "tools.sandbox.allowedPaths")
	writable := []string{dir, filepath.Join(in.Setup.userHome, ".cache")}
	for _, path := range allowed.Array() {
		writable = append(writable, path.Str)
	}
	if !slices.ContainsFunc(writable, func(root string) bool {
		rest, err := filepath.Rel(root, string(in.Setup.Home))
		return err == nil && filepath.IsLocal(rest) && filepath.Clean(root) != in.Setup.userHome // which it skips
	}) {
		in.obstacle(cmp.Or(file, files[0]), "its sandbox forbids writing to meshmail's home, so %s: add %q to tools.sandbox.allowedPaths", noTools, in.Setup.Home)
	}
}

// geminiVariable returns a variable as Gemini CLI sees it, from the environment or else the nearest .env file, and the command that takes it out.
func geminiVariable(name, dir, userSettings string) (value, undo string) {
	if value, set := os.LookupEnv(name); set {
		return strings.TrimSpace(value), "unset " + name
	}
	var dirs []string
	for at := dir; !slices.Contains(dirs, at); at = filepath.Dir(at) {
		dirs = append(dirs, at)
	}
	for _, at := range append(dirs, filepath.Dir(filepath.Dir(userSettings))) {
		for _, file := range []string{filepath.Join(at, ".gemini", ".env"), filepath.Join(at, ".env")} {
			if text, err := os.ReadFile(file); err == nil {
				for _, line := range regexp.MustCompile(`(?m)^[\s\x{feff}]*(?:export +)?`+name+` *= *["']?([\w-]*)`).FindAllSubmatch(text, -1) {
					value = string(line[1])
				}
				return value, editCommand(file)
			}
		}
	}
	return "", ""
}
