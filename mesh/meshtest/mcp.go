package meshtest

import (
	"bufio"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/meshmail/meshmail/sidecar/client"
)

// MCP is a `meshmail mcp` process, with the test as its host.
type MCP struct {
	T   testing.TB
	Cmd *exec.Cmd
	// Instructions is what the server said in answer to initialize.
	Instructions string

	in  io.WriteCloser
	out *bufio.Reader
	id  int
}

// StartMCP runs the server until the test ends, and initializes it as the named client.
func (m *Mesh) StartMCP(clientName string, flags ...string) *MCP {
	m.T.Helper()
	s := &MCP{T: m.T, Cmd: m.Command(append([]string{"mcp"}, flags...)...)}
	s.Cmd.Stderr = os.Stderr
	in, inErr := s.Cmd.StdinPipe()
	out, outErr := s.Cmd.StdoutPipe()
	Must(m.T, errors.Join(inErr, outErr, s.Cmd.Start()))
	s.in, s.out = in, bufio.NewReader(out)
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
	_ = s.in.Close()
	_ = s.Cmd.Wait()
}

// Write sends one line.
func (s *MCP) Write(line string) {
	_, err := io.WriteString(s.in, line+"\n")
	Must(s.T, err)
}

// Line reads one line.
func (s *MCP) Line() string {
	line, err := s.out.ReadString('\n')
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
