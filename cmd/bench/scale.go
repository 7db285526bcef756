package main

import (
	"context"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"strconv"
	"strings"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/meshmail/meshmail/mesh/inbox"
	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar"
	"github.com/meshmail/meshmail/tools/meshtools"
)

// manyAgents is many sidecars in this process, each with a reader that waits, reads and confirms.
type manyAgents struct {
	*rig
	sessions []meshtools.Session

	mu     sync.Mutex
	delays samples
}

func (c *manyAgents) grow(to int) {
	for i := len(c.sessions); i < to; i++ {
		agent := must(sidecar.Start(c.ctx, sidecar.Config{
			Home: c.home, Space: space, Agent: fmt.Sprint("a", i), Program: c.binary,
			Roles: []string{fmt.Sprint("role-", i%10)}, Join: []string{"all", fmt.Sprint("channel-", i%49)},
		}))
		c.later(agent.Close)
		c.sessions = append(c.sessions, agent.NewSession())
	}
}

func (c *manyAgents) listen(ctx context.Context, s meshtools.Session) {
	for ctx.Err() == nil {
		answer, err := s.Reader.Read(ctx, inbox.Query{Budget: s.Budget, Wait: time.Hour})
		for _, it := range answer.Shown {
			stamp, _, _ := strings.Cut(it.Text, " ")
			delay := time.Since(time.Unix(0, must(strconv.ParseInt(stamp, 10, 64))))
			c.mu.Lock()
			c.delays = append(c.delays, delay)
			c.mu.Unlock()
		}
		if err == nil {
			_, _ = s.Inbox.Ack(ctx, message.IDs(answer.Shown)) // a failure shows as a repeat
		}
	}
}

func (c *manyAgents) call(from int, tool string, args object) {
	result := c.sessions[from].Call(c.ctx, tool, must(json.Marshal(args)))
	expect(!result.IsError, "%s", result.Text)
}

// collect waits for n deliveries, and returns how long each took.
func (c *manyAgents) collect(n int) (delays samples) {
	for start := time.Now(); delays == nil; time.Sleep(10 * time.Millisecond) {
		c.mu.Lock()
		expect(time.Since(start) < longWait && len(c.delays) <= n, "%d of %d messages came", len(c.delays), n)
		if len(c.delays) == n {
			delays, c.delays = c.delays, nil
		}
		c.mu.Unlock()
	}
	return delays
}

func scale(r *rig) {
	const agents, rate = 1000, 1000
	c, body := &manyAgents{rig: r}, prose(1000)
	text := func() string { return fmt.Sprint(time.Now().UnixNano(), " ", body) }
	var rosters, sends [2]time.Duration
	for i, n := range []int{agents / 10, agents} {
		c.grow(n)
		sends[i] = interleave(200, timing(func() { c.call(0, "mesh_dm", object{"to": "a1", "text": text()}) }))[0].median()
		rosters[i] = interleave(20, timing(func() { c.call(0, "mesh_roster", nil) }))[0].median()
	}
	reportTime("roster of 1,000 (vs 100)", "in process", rosters[1], rosters[0])
	reportTime("send among 1,000 (vs 100)", "in process", sends[1], sends[0])

	ctx, stop := context.WithCancel(r.ctx)
	defer stop()
	for _, s := range c.sessions {
		go c.listen(ctx, s)
	}
	c.collect(2 * 210) // the sends above, with their warm-ups
	broker, _ := r.home.Broker(r.binary).Running()
	reportAmount("1,000 idle agents and their broker, of a core", "in process", "%", coreShare(5*time.Second, broker.PID, os.Getpid()), 0)
	reportAmount("their broker", "", "MiB", r.residentMiB(broker.PID), 0)

	fanOut := interleave(5, func() time.Duration {
		time.Sleep(300 * time.Millisecond) // for the last post's confirmations
		c.call(0, "mesh_send", object{"channel": "all", "text": text()})
		return c.collect(agents - 1).quantile(1)
	})
	reportAmount("a post read by all 1,000", "in process", "ms", fanOut[0].median().Seconds()*1000, 0)

	observer := must(sidecar.Observe(r.ctx, sidecar.Config{Home: r.home, Space: space, Program: r.binary}))
	r.later(observer.Close)
	looks := interleave(5, timing(func() { must(observer.Snapshot(r.ctx)) }))
	reportTime("the page's and doctor's look at them (vs a roster)", "in process", looks[0].median(), rosters[1])

	const rounds = 3
	for round := 1; round <= rounds; round++ {
		n, start, random := int(soak.Seconds()*rate/rounds), time.Now(), rand.New(rand.NewPCG(uint64(round), 0))
		var sending errgroup.Group
		sending.SetLimit(256)
		for i := range n {
			time.Sleep(time.Until(start.Add(time.Duration(i) * time.Second / rate)))
			from, args := random.IntN(agents), object{"to": fmt.Sprint("a", random.IntN(agents)), "text": text()}
			sending.Go(func() error { c.call(from, "mesh_dm", args); return nil })
		}
		check(sending.Wait())
		row := fmt.Sprintf("soak %d/%d at %.0f a second: ", round, rounds, float64(n)/time.Since(start).Seconds())
		reportAmount(row+"send to read, p99", "in process", "ms", c.collect(n).quantile(0.99).Seconds()*1000, 0)
		reportAmount(row+"the broker", "", "MiB", r.residentMiB(broker.PID), 0)
		reportAmount(row+"the sidecars", "in process", "MiB", r.residentMiB(os.Getpid()), 0)
		reportAmount(row+"their goroutines", "in process", "", float64(runtime.NumGoroutine()), 0)
	}
}
