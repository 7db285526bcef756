package rpc_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/meshmail/meshmail/mesh/message"
	"github.com/meshmail/meshmail/sidecar/client"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

const longWait = `{"waitMs":600000}`

// raw is a connection without the Go client.
type raw struct {
	*net.UnixConn
	t     *testing.T
	lines *protocol.Lines
}

func pair(t *testing.T) (m *mt.Mesh, alice, bob *mt.Agent) {
	t.Parallel()
	m = mt.New(t)
	return m, m.Start("alice"), m.Start("bob", "--role", "r")
}

func dial(t *testing.T, a *mt.Agent) raw {
	conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: a.Process.Socket})
	mt.Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	mt.Must(t, conn.SetDeadline(time.Now().Add(mt.Patience)))
	return raw{conn, t, protocol.NewLines(conn)}
}

func request(id int, method, params string) string {
	return fmt.Sprintf(`{"jsonrpc":"2.0","id":%d,"method":%q,"params":%s}`, id, method, params)
}

func requests(n int, method, params, separator string) string {
	all := make([]string, n)
	for i := range all {
		all[i] = request(i, method, params)
	}
	return strings.Join(all, separator)
}

func (r raw) send(line string) { mt.Must(r.t, r.lines.Send([]byte(line))) }

func (r raw) next() string {
	line, err := r.lines.Recv()
	mt.Must(r.t, err)
	return string(line)
}

func TestEndedConnectionHoldsNothing(t *testing.T) {
	for _, waits := range []int{300, protocol.MaxWaits + 600} {
		for how, end := range map[string]func(*net.UnixConn) error{
			"closed": (*net.UnixConn).Close, "half-closed": (*net.UnixConn).CloseWrite,
		} {
			t.Run(fmt.Sprint(waits, " ", how), func(t *testing.T) {
				_, alice, bob := pair(t)
				conn := dial(t, bob)
				conn.send(requests(waits, protocol.InboxRead, longWait, "\n"))
				mt.Must(t, end(conn.UnixConn))
				id := alice.DM("bob", "x")
				mt.Equal(t, []string{bob.Next().ID}, []string{id})
			})
		}
	}
}

func TestStdioSidecarEndsWithItsOutput(t *testing.T) {
	m, alice, _ := pair(t)
	cmd := m.Command("sidecar", "--stdio", "--as", "carol")
	in, inErr := cmd.StdinPipe()
	out, outErr := cmd.StdoutPipe()
	mt.Must(t, errors.Join(inErr, outErr, cmd.Start()))
	_, err := fmt.Fprintln(in, requests(300, protocol.InboxRead, longWait, "\n")+"\n"+request(-1, protocol.ToolsList, "{}"))
	mt.Must(t, err)
	_, err = protocol.NewLines(out.(*os.File)).Recv()
	mt.Must(t, errors.Join(err, out.Close()))
	id := alice.DM("carol", "x")
	mt.Must(t, cmd.Wait())
	mt.Equal(t, message.IDs(m.Start("carol").Drain()), []string{id})
}

func TestReadSentAsANotificationHoldsNothing(t *testing.T) {
	_, alice, bob := pair(t)
	id := alice.DM("bob", "x")
	conn := dial(t, bob)
	conn.send(`[{"jsonrpc":"2.0","method":"inbox/read"},{"jsonrpc":"2.0","method":"inbox/read","params":` + longWait + `},` + request(1, protocol.ToolsList, "{}") + `]`)
	conn.next()
	mt.Equal(t, message.IDs(bob.Drain()), []string{id})
}

func TestLimitsAreNamedAndTheConnectionGoesOn(t *testing.T) {
	_, _, bob := pair(t)
	conn := dial(t, bob)
	for _, c := range [][2]string{
		{"[" + requests(protocol.MaxCalls+1, protocol.ToolsList, "{}", ",") + "]", "limit of 256 calls"},
		{"[" + requests(8, protocol.InboxRead, `{"peek":true,"budget":4194304}`, ",") + "]", "limit of 256 calls"},
		{request(1, protocol.InboxAck, `{"ids":[0`+strings.Repeat(",0", protocol.MaxValues)+"]}"), "limit of 500000 values"},
		{"[" + requests(protocol.MaxCalls, protocol.InboxRead, "{}", ",") + "]", `"id":255,"result"`},
		{requests(protocol.MaxWaits+1, protocol.InboxRead, longWait, "\n"), "limit of 1024 waiting calls"},
		{request(-1, protocol.ToolsList, "{}"), "mesh_inbox"},
		{request(5, protocol.ToolsList, "{}"), "already in use"},
	} {
		conn.send(c[0])
		mt.Contains(t, conn.next(), c[1])
	}
	conn.send(request(-1, protocol.CallsCancel, `{"id":5}`))
	mt.Contains(t, conn.next()+conn.next(), `"the call was cancelled"`, `"id":5`, `"id":-1,"result":{}`)
}

func TestClientThatDoesNotReadIsNoLongerRead(t *testing.T) {
	_, _, bob := pair(t)
	conn := dial(t, bob)
	mt.Must(t, conn.SetWriteDeadline(time.Now().Add(time.Second)))
	if err := conn.lines.Send([]byte(requests(50_000, protocol.ToolsList, "{}", "\n"))); !errors.Is(err, os.ErrDeadlineExceeded) {
		t.Fatalf("writing gave %v", err)
	}
	bob.Call("mesh_status", nil, nil)
}

func TestReadWhoseContextEndsHoldsNothing(t *testing.T) {
	for name, wait := range map[string]func(context.Context, *client.Client) error{
		"Read": func(ctx context.Context, c *client.Client) error {
			_, err := c.Read(ctx, protocol.Read{WaitMs: 600_000})
			return err
		},
		"Call": func(ctx context.Context, c *client.Client) error {
			_, err := c.Call(ctx, "mesh_inbox", client.Args{"waitSeconds": 55})
			return err
		},
	} {
		t.Run(name, func(t *testing.T) {
			_, alice, bob := pair(t)
			for range 5 {
				ctx, cancel := context.WithTimeout(t.Context(), 10*time.Millisecond)
				if err := wait(ctx, bob.C); !errors.Is(err, context.DeadlineExceeded) {
					t.Fatalf("the wait gave %v", err)
				}
				cancel()
				id := alice.DM("bob", "x")
				mt.Equal(t, message.IDs(bob.Drain()), []string{id})
			}
		})
	}
}

// lateConn holds back what the sidecar writes until open is closed.
type lateConn struct {
	net.Conn
	arrived func()
	open    chan struct{}
}

func (c lateConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.arrived()
	<-c.open
	return n, err
}

func TestCancellationThatCrossesTheAnswerUsesNoTry(t *testing.T) {
	_, alice, bob := pair(t)
	id := alice.Ask("r", "x")
	for range message.MaxTries + 1 {
		ctx, cancel := context.WithCancel(t.Context())
		conn := lateConn{dial(t, bob).UnixConn, cancel, make(chan struct{})}
		c := client.New(conn)
		if _, err := c.Read(ctx, protocol.Read{WaitMs: 600_000}); !errors.Is(err, context.Canceled) {
			t.Fatalf("the read gave %v", err)
		}
		close(conn.open)
		answer, err := c.Read(t.Context(), protocol.Read{Peek: true})
		mt.Must(t, err)
		mt.Equal(t, message.IDs(answer.Shown), []string{id})
	}
}

func TestClientReleasesALateAnswerFromASidecarThatCannotCancel(t *testing.T) {
	conn, theirs := net.Pipe()
	c, sidecar := client.New(conn), raw{t: t, lines: protocol.NewLines(theirs)}
	defer c.Close()
	ctx, cancel := context.WithCancel(t.Context())
	later := make(chan error)
	go func() {
		_, _ = c.Read(ctx, protocol.Read{WaitMs: 600_000})
		_, err := c.Read(t.Context(), protocol.Read{})
		later <- err
	}()
	sidecar.next()
	cancel()
	mt.Contains(t, sidecar.next(), protocol.CallsCancel)
	sidecar.send(`{"jsonrpc":"2.0","id":2,"error":{"code":-32601,"message":"there is no method"}}`)
	mt.Contains(t, sidecar.next(), protocol.InboxRead)
	sidecar.send(`{"jsonrpc":"2.0","id":3,"result":{"shown":[]}}`)
	mt.Must(t, <-later)
	sidecar.send(`{"jsonrpc":"2.0","id":1,"result":{"shown":[{"id":"late"}]}}`)
	mt.Contains(t, sidecar.next(), protocol.InboxRelease, `"ids":["late"],"untried":true`)
}

func TestEndedCommandHoldsNothing(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		t.Run(signal.String(), func(t *testing.T) {
			m, alice, bob := pair(t)
			// The command leases a message, and is then stuck on a pipe that is too small for it.
			id := alice.DM("bob", strings.Repeat("x", message.MaxText))
			cmd := m.Command("inbox", "--as", "bob", "--ack", "--budget", "1000000")
			out, err := cmd.StdoutPipe()
			mt.Must(t, errors.Join(err, cmd.Start()))
			_, err = out.Read(make([]byte, 1))
			mt.Must(t, errors.Join(err, cmd.Process.Signal(signal)))
			mt.Contains(t, bob.Next().ID, id)
			if cmd.Wait() == nil {
				t.Fatal("the command reported success")
			}
		})
	}
}
