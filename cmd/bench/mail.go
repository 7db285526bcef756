package main

import (
	"time"

	"github.com/meshmail/meshmail/sidecar/protocol"
)

// compare runs a trial on every link, and reports each against the first.
func compare(row string, n int, links []link, trial func(link) time.Duration) []samples {
	var trials []func() time.Duration
	for _, l := range links {
		trials = append(trials, func() time.Duration { return trial(l) })
	}
	all := interleave(n, trials...)
	for i, l := range links[1:] {
		reportTime(row, l.through, all[i+1].median(), all[0].median())
	}
	return all
}

// take reads and confirms n messages.
func (l link) take(n int) {
	// A consumer can come up empty just after a publish has returned.
	for start := time.Now(); n > 0; l.confirm() {
		expect(time.Since(start) < longWait, "%s: %d messages are missing", l.through, n)
		n -= l.read(false)
	}
}

// settle lets one sample's work in other processes end before the next begins.
func settle() { time.Sleep(time.Millisecond) }

func latency(r *rig) {
	const n = 600
	text, links := prose(1024), r.links()
	compare("send, 1 KiB, p50", n, links, func(l link) time.Duration {
		defer l.take(1)
		settle()
		return timed(func() { l.send(text) })
	})
	waiting := compare("send to a waiting reader, 1 KiB, p50", n, links, func(l link) time.Duration {
		arrived := make(chan time.Time)
		go func() {
			l.read(true)
			arrived <- time.Now()
		}()
		settle()
		defer l.confirm()
		start := time.Now()
		l.send(text)
		return (<-arrived).Sub(start)
	})
	for i, l := range links[1:] {
		reportTime("send to a waiting reader, 1 KiB, p99", l.through, waiting[i+1].quantile(0.99), waiting[0].quantile(0.99))
	}
}

func drain(r *rig) {
	const n = 2000
	compare("read and confirm 2,000, 1 KiB", 5, r.links(), func(l link) time.Duration {
		l.load(n, prose(1024))
		return timed(func() { l.take(n) })
	})
}

func memory(r *rig) {
	const n = 100_000
	sender, reader, to, load := r.pair()
	must(reader.Read(r.ctx, protocol.Read{}))
	reportAmount("idle sidecar", "JSON-RPC", "MiB", r.residentMiB(reader.Cmd.Process.Pid), 0)
	load(n, prose(1024))
	answer := must(reader.Read(r.ctx, protocol.Read{}))
	expect(len(answer.Shown)+answer.Held == n, "%s has %d of %d messages", to, len(answer.Shown)+answer.Held, n)
	reportAmount("sidecar with 100,000 waiting", "JSON-RPC", "MiB", r.residentMiB(reader.Cmd.Process.Pid), 0)
	reportAmount("sidecar that sent them", "JSON-RPC", "MiB", r.residentMiB(sender.Cmd.Process.Pid), 0)
}
