package main

import (
	"strings"
	"sync"
	"time"
)

// compare takes samples on every link, and reports each against the first.
func compare(row string, n int, links []link, sample func(link) time.Duration) []samples {
	var trials []trial
	for _, l := range links {
		trials = append(trials, func() time.Duration { return sample(l) })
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

// clear confirms what was read, outside any sample.
func (l link) clear() {
	if l.confirm(); l.rest != nil {
		l.rest()
	}
}

func latency(r *rig) {
	links, kib := r.links(), prose(1024)
	// No send through MCP can take less than these two together.
	versus("a request that does nothing (vs a publish)", "MCP", 500, func() time.Duration {
		defer links[0].take(1)
		settle()
		return timed(func() { links[0].send(kib) })
	}, settled(links[1].rest))
	for _, size := range []struct {
		label    string
		bytes, n int
	}{{"100 B", 100, 200}, {"1 KiB", 1024, 500}, {"200 KiB", 200 << 10, 20}} {
		text := prose(size.bytes)
		compare("send, "+size.label, size.n, links, func(l link) time.Duration {
			defer l.clear()
			defer l.take(1)
			settle()
			return timed(func() { l.send(text) })
		})
		compare("send, then explicit read, "+size.label, size.n, links, func(l link) time.Duration {
			defer l.clear()
			settle()
			return timed(func() { l.send(text); l.await(false) })
		})
		row := "send to a waiting reader, " + size.label
		waiting := compare(row, size.n, links, func(l link) time.Duration {
			arrived := make(chan time.Time)
			go func() {
				l.await(true)
				arrived <- time.Now()
			}()
			settle()
			defer l.clear()
			start := time.Now()
			l.send(text)
			return (<-arrived).Sub(start)
		})
		for i, l := range links[1:] {
			if size.n >= 500 {
				reportTime(row+", p99", l.through, waiting[i+1].quantile(0.99), waiting[0].quantile(0.99))
			}
		}
	}
}

// await reads until one message has come whole.
func (l link) await(wait bool) {
	for start := time.Now(); l.read(wait) == 0; {
		expect(time.Since(start) < longWait, "%s: the message is missing", l.through)
	}
}

func drain(r *rig) {
	const n = 2000
	compare("read and confirm 2,000, 1 KiB", 3, r.links(), func(l link) time.Duration {
		l.load(n, prose(1024))
		return timed(func() { l.take(n); l.clear() })
	})
}

// pairs has 16 senders send, each as fast as its answers come, while their readers read and confirm.
func pairs(r *rig) {
	const count, each = 16, 300
	text := prose(1024)
	traffic := func(newLink func() link) trial {
		var links []link
		for range count {
			links = append(links, newLink())
		}
		return timing(func() {
			var running sync.WaitGroup
			for _, l := range links {
				running.Go(func() {
					for range each {
						l.send(text)
					}
				})
				running.Go(func() {
					for n := 0; n < each; l.confirm() {
						n += l.read(true)
					}
				})
			}
			running.Wait()
		})
	}
	all := interleave(2, traffic(r.bareLink), traffic(r.rpcLink))
	reportAmount("16 pairs at once, 1 KiB", "JSON-RPC", "/s", count*each/all[1].median().Seconds(), count*each/all[0].median().Seconds())
}

// groups times what has no bare twin against direct mail, through the same interface.
func groups(r *rig) {
	text := prose(1024)
	asker, holder := r.mcp("asker", "--join", "room"), r.mcp("holder", "--join", "room", "--role", "helper")
	trip := func(tool string, args object) trial {
		args["text"] = text
		return settled(func() {
			asker.tool(tool, args)
			id, _, _ := strings.Cut(holder.tool("mesh_inbox", object{})[1:], "]")
			holder.tool("mesh_reply", object{"id": id, "text": text})
			expect(finished(asker.tool("mesh_inbox", object{})) == 1, "the reply is missing")
		})
	}
	all := interleave(100, trip("mesh_dm", object{"to": "holder"}), trip("mesh_send", object{"channel": "room"}), trip("mesh_anycast", object{"role": "helper"}))
	reportTime("post, read, reply, read (vs direct mail)", "MCP", all[1].median(), all[0].median())
	reportTime("anycast, read, reply, read (vs direct mail)", "MCP", all[2].median(), all[0].median())
}
