//go:build faults && linux

package faulttest

import (
	"slices"
	"time"

	"github.com/meshmail/meshmail/mesh/message"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

type homeFault struct {
	name   string
	strike func(*home)
}

var homeFaults = []homeFault{
	{"flip a bit in a message", damageMessage(flipBit)},
	{"flip a bit anywhere", damageAnything(flipBit)},
	{"cut off a block of messages", damageMessage(cutOff)},
	{"cut off any block", damageAnything(cutOff)},
	{"put the broker's folder back", func(h *home) { h.putBack(h.Broker().Dir, true) }},
	{"put the home back", func(h *home) { h.putBack(string(h.Home), false) }},
	{"fill the disk", (*home).fillDisk},
	{"step the clock ahead", func(h *home) { h.stepClock(1) }},
	{"step the clock back", func(h *home) { h.stepClock(-1) }},
}

// damaged allows the loss of what the round has sent so far.
func (h *home) damaged() {
	h.history.Damages = append(h.history.Damages, Damage{From: h.began, At: time.Now()})
}

func (s Send) stream() string {
	return map[message.Kind]string{message.DM: "MAIL_" + s.To, message.Channel: "POSTS", message.Anycast: "ROLE_" + s.To}[s.Kind]
}

// damageMessage harms one of the round's last messages that is still stored, read or not.
func damageMessage(harm harm) func(*home) {
	return func(h *home) {
		resume := h.halt(true)
		mt.Eventually(h.t, "a stored message is found", func() bool {
			s := pick(h.rng, h.history.Sends[len(h.history.Sends)-60:])
			return harm.near(h.t, h.Broker().Dir, s.stream(), s.Text, h.rng)
		})
		h.damaged()
		resume()
	}
}

func damageAnything(harm harm) func(*home) {
	return func(h *home) {
		resume := h.halt(true)
		if stream := harm.anywhere(h.t, h.Broker().Dir, h.rng); slices.Contains([]string{"POSITIONS", "CLAIMS"}, stream) {
			h.mayRepeat()
		}
		h.damaged()
		resume()
	}
}

func (h *home) putBack(dir string, sidecarsMayStay bool) {
	resume := h.halt(sidecarsMayStay)
	putBack := keepCopy(h.t, dir)
	resume()
	h.traffic()
	resume = h.halt(sidecarsMayStay)
	putBack()
	h.mayRepeat()
	h.damaged()
	resume()
}

// fillDisk excuses no loss: a send that cannot be stored must fail.
func (h *home) fillDisk() {
	h.diskFull.Store(true)
	defer h.diskFull.Store(false)
	makeRoom := h.disk.fill(h.t)
	mail := Send{Kind: message.DM, To: names[1], Series: "full"}
	try := func() error { _, err := h.agents[0].send(h.t.Context(), mail, false); return err }
	mt.Eventually(h.t, "a send fails", func() bool { return try() != nil })
	h.send(10)
	h.mayRepeat()
	makeRoom()
	mt.Eventually(h.t, "sends work again", func() bool { return try() == nil })
	h.halt(false)() // what is on the disk must be whole too
}

// stepClock moves the clock by up to six hours under running processes, restarts them, and sets it right. It excuses no loss.
func (h *home) stepClock(direction int) {
	steps := direction * (1 + h.rng.IntN(120))
	h.t.Log("the clock steps by", time.Duration(steps)*clockStep)
	h.program.setClock(h.t, steps)
	h.traffic()
	h.halt(true)()
	h.traffic()
	h.program.setClock(h.t, 0)
}
