// Package executor holds the packages that put agent CLIs to work. They use a sidecar, as any host does.
//
//   - cli runs one task through Claude Code, Codex, OpenCode or Gemini CLI.
//   - worker serves a role's requests that way.
//   - plan runs a file of such tasks, which depend on each other.
package executor
