package meshtest

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/meshmail/meshmail/sidecar/client"
)

// MCP is a `meshmail mcp` process, with the test as its host.
type MCP struct {
	T   testing.TB
	Cmd *exec.Cmd
	// Instructions is what the server said in answer to initialize.
	Instructions string

	// In and Out are the host's ends of the server's input and output.
	In, Out *os.File

	lines *bufio.Reader
	id    int
}

// StartMCP runs the server on pipes until the test ends, and initializes it as the named client.
func (m *Mesh) StartMCP(clientName string, flags ...string) *MCP {
	m.T.Helper()
	return m.StartMCPOn(os.Pipe, clientName, flags...)
}

// SocketPair is os.Pipe as Node and Bun make one for a child.
func SocketPair() (r, w *os.File, err error) {
	syscall.ForkLock.RLock() // or another test's child could inherit them
	defer syscall.ForkLock.RUnlock()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	if err != nil {
		return nil, nil, err
	}
	syscall.CloseOnExec(fds[0])
	syscall.CloseOnExec(fds[1])
	return os.NewFile(uintptr(fds[0]), "socket"), os.NewFile(uintptr(fds[1]), "socket"), nil
}

// StartMCPOn is StartMCP with another kind of pipe.
func (m *Mesh) StartMCPOn(pipe func() (r, w *os.File, err error), clientName string, flags ...string) *MCP {
	m.T.Helper()
	stdin, in, inErr := pipe()
	out, stdout, outErr := pipe()
	s := &MCP{T: m.T, Cmd: m.Command(append([]string{"mcp"}, flags...)...), In: in, Out: out, lines: bufio.NewReader(out)}
	if m.Dir == "" { // or the window's name would depend on where this project is checked out
		s.Cmd.Dir = os.TempDir()
	}
	s.Cmd.Stdin, s.Cmd.Stdout, s.Cmd.Stderr = stdin, stdout, os.Stderr
	Must(m.T, errors.Join(inErr, outErr, s.Cmd.Start(), stdin.Close(), stdout.Close()))
	m.T.Cleanup(s.Close)
	var hello struct{ Result struct{ Instructions string } }
	s.Request("initialize", client.Args{"protocolVersion": "2025-06-18", "capabilities": client.Args{}, "clientInfo": client.Args{"name": clientName, "version": "1"}})
	Must(m.T, json.Unmarshal([]byte(s.Line()), &hello))
	s.Instructions = hello.Result.Instructions
	s.Write(`{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	return s
}

// Close ends the server's input, as a host's death does, and waits for it.
func (s *MCP) Close() {
	_ = s.In.Close()
	_ = s.Cmd.Wait()
	_ = s.Out.Close()
}

// AwaitOutput returns once the server has written something, which it leaves unread.
func (s *MCP) AwaitOutput() {
	s.T.Helper()
	Eventually(s.T, "the server writes", func() bool {
		n, _ := unix.Poll([]unix.PollFd{{Fd: int32(s.Out.Fd()), Events: unix.POLLIN}}, 0)
		return n > 0
	})
}

// Write sends one line.
func (s *MCP) Write(line string) {
	_, err := io.WriteString(s.In, line+"\n")
	Must(s.T, err)
}

// Line reads one line.
func (s *MCP) Line() string {
	line, err := s.lines.ReadString('\n')
	Must(s.T, err)
	return line
}

// Request sends a request and returns its id.
func (s *MCP) Request(method string, params client.Args) int {
	s.id++
	line, err := json.Marshal(client.Args{"jsonrpc": "2.0", "id": s.id, "method": method, "params": params})
	Must(s.T, err)
	s.Write(string(line))
	return s.id
}

// Call runs a tool and returns its text.
func (s *MCP) Call(tool string, args client.Args) string {
	s.T.Helper()
	s.Request("tools/call", client.Args{"name": tool, "arguments": args})
	var answer struct {
		Result struct{ Content []struct{ Text string } }
	}
	line := s.Line()
	if json.Unmarshal([]byte(line), &answer) != nil || len(answer.Result.Content) != 1 || strings.Contains(line, `"structuredContent"`) {
		s.T.Fatalf("%s gave %s", tool, line)
	}
	return answer.Result.Content[0].Text
}
