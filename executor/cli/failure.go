package cli

import (
	"fmt"
	"regexp"
	"strings"
)

// causes sort a CLI's complaint. The first match counts: no quota often comes as a 429.
var causes = []struct {
	pattern *regexp.Regexp
	kind    error
	says    string
	// final is whether to end the CLI at once, when it would go on retrying.
	final bool
}{
	{regexp.MustCompile(`(?i)maximum budget`), ErrBudgetSpent, "reached the cost cap of this request", true},
	{regexp.MustCompile(`(?i)credit balance|insufficient.quota|billing details|usage limit|daily quota|` + status("402")), ErrUnavailable, "has no quota left: check its plan", true},
	{regexp.MustCompile(`(?i)rate.?limit|too many requests|` + status("429")), ErrRateLimited, "was told by its provider to slow down: try again later", true},
	{regexp.MustCompile(`(?i)unauthorized|logged in|/login|authenticat|auth method|api.?key|missing environment variable|` + status("40[13]")), ErrUnavailable, "is not logged in, or its key was refused: run it once and log in", true},
	{regexp.MustCompile(`(?i)trusted directory`), ErrUnavailable, "does not trust this folder: run it there once and trust it", true},
	{regexp.MustCompile(`(?i)(unknown|unexpected) (option|argument|feature)`), ErrUnavailable, "does not know an option that meshmail needs: update it", false},
	{regexp.MustCompile(`(?i)overloaded|high demand|connection (error|refused|failed)|(unable to|cannot) connect|fetch failed|error sending request|` + status(`5\d\d`)), ErrUnavailable, "got no answer from its provider: try again later", false},
}

func status(code string) string { return `\b(status|code)\W{0,3}` + code + `\b` }

// classify returns the typed error for a complaint, or nil if it is none that we know.
func classify(cli, complaint string) (final bool, err error) {
	for _, c := range causes {
		if c.pattern.MatchString(complaint) {
			return c.final, fmt.Errorf("%w: %s %s", c.kind, cli, c.says)
		}
	}
	return false, nil
}

// failure is the error for a run that failed by itself.
func failure(cli, complaint string, httpStatus int64, exit int) error {
	if _, err := classify(cli, fmt.Sprintf("status %d\n%s", httpStatus, complaint)); err != nil {
		return err
	}
	if words := plain(complaint); words != "" {
		return fmt.Errorf("%w: %s said: %s", ErrWorkFailed, cli, words)
	}
	return fmt.Errorf("%w: %s ended with status %d and no reason", ErrWorkFailed, cli, exit)
}

// telemetry matches from where a line stops being words: JSON, a stack frame, a log record or an address.
var telemetry = regexp.MustCompile(`(?m)([{}]|^\s*"|^\s+at |^\S*\d{4}-\d\d-\d\dT|\w+://).*|\x1b\[[\d;]*m|[\x00-\x09\x0b-\x1f]`)

// plain returns the last line of words in a complaint, cut short.
func plain(complaint string) string {
	words := strings.TrimSpace(telemetry.ReplaceAllString(complaint, ""))
	return fmt.Sprintf("%.200s", words[strings.LastIndexByte(words, '\n')+1:])
}

// unexplained stands in for the complaint of a CLI that reports a failure without one.
const unexplained = "an error occurred"
