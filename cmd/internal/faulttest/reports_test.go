//go:build faults && linux

package faulttest

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/meshmail/meshmail/mesh/mail"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/client"
)

// gatherReports records the round's receipts, and what anyone was told of its damage.
func (h *home) gatherReports(oldLogs []string) {
	var reports []Report
	for i := range h.history.Sends {
		if s := &h.history.Sends[i]; s.ID != "" && s.Kind != message.Channel && s.Began.After(h.began) {
			if s.Receipt = h.receipt(*s); s.Receipt == mail.Failed {
				reports = append(reports, Report{"receipt", s.ID})
			}
		}
	}
	for line := range strings.Lines(h.answers) {
		reports = append(reports, reportsIn("reader", line)...)
	}
	for _, line := range h.logs() {
		if !slices.Contains(oldLogs, line) {
			reports = append(reports, reportsIn("log", line)...)
		}
	}
	if findings, err := h.Command("doctor").Output(); err != nil {
		for line := range strings.Lines(string(findings)) {
			if !h.findings[line] {
				h.findings[line] = true
				reports = append(reports, reportsIn("doctor", line)...)
			}
		}
	}
	if last := len(h.history.Damages) - 1; last >= 0 && h.history.Damages[last].From.Equal(h.began) {
		h.history.Damages[last].Reports = reports
	}
}

// reportsIn returns a report for each mailbox, channel and role that a line says has lost something.
// Only meshmail's own words count, since nats-server warns after any crash.
func reportsIn(source, line string) (reports []Report) {
	for _, to := range slices.Concat(names, channels, []string{role}) {
		phrases := []string{"put back from a copy", to + " lost unread mail", to + " lost mail", to + " may not have been shown", "role " + to + " lost"}
		if slices.Contains(channels, to) {
			phrases = append(phrases, "posts may be lost") // the channels share one stream
		}
		if slices.ContainsFunc(phrases, func(phrase string) bool { return strings.Contains(line, phrase) }) {
			reports = append(reports, Report{source, to})
		}
	}
	return reports
}

// receipt returns the state that a send's sender is told, or "" if it has no record of the send.
func (h *home) receipt(s Send) mail.State {
	var data struct{ Receipts []mail.Receipt }
	result, err := h.agents[slices.Index(names, s.From)].process.Load().Call(h.t.Context(), "mesh_receipts", client.Args{"ids": []string{s.ID}})
	if err != nil || json.Unmarshal(result.Data, &data) != nil || len(data.Receipts) == 0 {
		return ""
	}
	return data.Receipts[0].State
}
