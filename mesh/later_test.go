package mesh_test

import (
	"net"
	"regexp"
	"time"

	"github.com/meshmail/meshmail/mesh"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

// laterClock moves on the time in the broker's answers, which is what a connection sets its clock by.
type laterClock struct {
	net.Conn
	by time.Duration
}

var brokerStamp = regexp.MustCompile(`"ts":"([\d-]{10}T[\d:]{8})`)

func (c laterClock) Read(p []byte) (int, error) {
	const layout = "2006-01-02T15:04:05"
	n, err := c.Conn.Read(p)
	for _, m := range brokerStamp.FindAllSubmatch(p[:n], -1) {
		at, _ := time.Parse(layout, string(m[1]))
		copy(m[1], at.Add(c.by).Format(layout))
	}
	return n, err
}

// later connects as an agent, with no help from the operator, for which some time has passed.
func later(m *mt.Mesh, by time.Duration, agent string, roles ...string) *mesh.Conn {
	cred, err := m.Keys().Issue(mt.Space, agent, roles)
	mt.Must(m.T, err)
	c, err := mesh.Connect(mesh.Options{Credential: cred, Route: mesh.Route{Dial: func() (net.Conn, error) {
		conn, err := m.Broker().Dial()
		return laterClock{conn, by}, err
	}}})
	mt.Must(m.T, err)
	m.T.Cleanup(c.Close)
	_, err = c.Feeds.KeepTime(m.T.Context())
	mt.Must(m.T, err)
	return c
}
