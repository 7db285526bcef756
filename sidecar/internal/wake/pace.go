package wake

import (
	"fmt"
	"time"

	"github.com/meshmail/meshmail/framing"
	"github.com/meshmail/meshmail/mesh/inbox"
)

const (
	// firstRepeat is the wait before an ignored notice is repeated. It doubles up to longest.
	firstRepeat = 30 * time.Second
	longest     = time.Hour
	// grace lets a host that is working through its mail read on by itself.
	grace = time.Second

	// After freeWakes in a row, the loop guard delays each by firstDelay, doubling.
	freeWakes  = 20
	firstDelay = time.Minute
)

func backOff(first time.Duration, doublings int) time.Duration {
	return min(first<<min(max(doublings, 0), 16), longest)
}

// pacer keeps one listener from being told the same thing again and again.
type pacer struct {
	// outstanding says that a notice was given, and since is when that or the last read was.
	outstanding    bool
	since          time.Time
	atNotice, last inbox.Activity
	// ignored counts notices that brought no read; fruitless, those whose read was released.
	ignored, fruitless int
}

// wait returns how long until the next notice about unread messages.
func (p *pacer) wait(s inbox.State) time.Duration {
	if s.Confirms != p.last.Confirms {
		p.fruitless = 0
	}
	if s.Reads != p.last.Reads {
		p.since, p.ignored = time.Now(), 0
	}
	p.last = s.Activity
	if s.Waking.Total() == 0 && s.Leased == 0 && s.Reads == p.atNotice.Reads {
		p.outstanding, p.ignored = false, 0 // someone else took it
	}
	var delay time.Duration
	switch {
	case !p.outstanding:
	case s.Reads == p.atNotice.Reads:
		delay = backOff(firstRepeat, p.ignored-1)
	case p.fruitless > 1:
		// The host reads and never confirms: its turns are failing.
		delay = backOff(grace, p.fruitless-1)
	case s.Arrivals == s.ArrivalsAtRead:
		delay = grace
	}
	return delay - time.Since(p.since)
}

func (p *pacer) gave(now inbox.Activity) {
	if p.outstanding && now.Reads != p.atNotice.Reads && now.Releases != p.atNotice.Releases && now.Confirms == p.atNotice.Confirms {
		p.fruitless++
	}
	p.outstanding, p.since, p.atNotice = true, time.Now(), now
	p.ignored++
}

// guard slows two agents that answer each other for ever.
type guard struct {
	// streak counts wakes since a person's prompt or a call of another tool.
	streak   int
	last     time.Time
	arrivals int
}

func (g *guard) engaged() bool { return g.streak >= freeWakes }

func (g *guard) delay() time.Duration { return backOff(firstDelay, g.streak-freeWakes) }

func (g *guard) wait() time.Duration {
	if !g.engaged() {
		return 0
	}
	return g.delay() - time.Since(g.last)
}

// woke counts a wake, and returns what the agent should be told of the guard.
// Only new mail can make a loop, so a wake to read on in a backlog is not counted.
func (g *guard) woke(arrivals int) string {
	if arrivals != g.arrivals || g.streak == 0 {
		g.streak++
	}
	if g.last, g.arrivals = time.Now(), arrivals; !g.engaged() {
		return ""
	}
	return fmt.Sprintf(" Loop guard: mail has woken you %d times in a row with no prompt from a person and no other work, "+
		"so the next wake waits %s. No mail is lost. Reply only if there is something new to say.", g.streak, framing.Age(g.delay()))
}
