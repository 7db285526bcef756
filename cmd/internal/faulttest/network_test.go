//go:build faults && linux

package faulttest

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

// machine is a network namespace with one process in it. The test's own namespace routes between them.
// One without an address is in the test's own.
type machine struct {
	t          *testing.T
	name, addr string
	program    program
	log        *os.File
}

func ip(t *testing.T, format string, args ...any) {
	line := fmt.Sprintf(format, args...)
	if out, err := exec.CommandContext(context.Background(), "ip", strings.Fields(line)...).CombinedOutput(); err != nil {
		t.Errorf("ip %s: %v: %s", line, err, out)
	}
}

func newMachine(t *testing.T, name string, subnet int) *machine {
	m := &machine{t, name, fmt.Sprintf("10.0.%d.2", subnet), newProgram(t), newLog(t, name)}
	mt.Must(t, os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0))
	ip(t, "netns add %s", name)
	ip(t, "link add name %s type veth peer name eth0 netns %[1]s", name)
	ip(t, "addr add 10.0.%d.1/24 dev %s", subnet, name)
	ip(t, "link set dev %s up", name)
	ip(t, "-n %s addr add %s/24 dev eth0", name, m.addr)
	ip(t, "-n %s link set dev eth0 up", name)
	ip(t, "-n %s link set dev lo up", name)
	ip(t, "-n %s route add default via 10.0.%d.1", name, subnet)
	t.Cleanup(func() {
		ip(t, "link del dev %s", name)
		ip(t, "netns del %s", name)
	})
	return m
}

func newLog(t *testing.T, name string) *os.File {
	log, err := os.Create(filepath.Join(t.ArtifactDir(), name+".log"))
	mt.Must(t, err)
	t.Cleanup(func() {
		_ = log.Close()
		text, _ := os.ReadFile(log.Name())
		if at := strings.Index(string(text), "\ngoroutine "); at >= 0 {
			t.Errorf("%s crashed:\n%.3000s", name, text[max(0, at-500):])
		} else if t.Failed() {
			t.Logf("the log of %s ends:\n%s", name, text[max(0, len(text)-1000):])
		}
	})
	return log
}

// command returns a meshmail command that runs on the machine. ip execs it, so signals reach it.
func (m *machine) command(home *mt.Mesh, args ...string) *exec.Cmd {
	argv := append([]string{string(m.program)}, args...)
	if m.addr != "" {
		argv = append([]string{"ip", "netns", "exec", m.name}, argv...)
	}
	cmd := exec.CommandContext(context.Background(), argv[0], argv[1:]...)
	cmd.Env, cmd.Stderr = home.Env(), m.log
	return cmd
}

// cut drops every packet between m and others, with no word to either side, until heal is called.
func (m *machine) cut(others ...*machine) (heal func()) {
	rules := func(verb string) {
		for _, o := range others {
			if o != m {
				ip(m.t, "rule %s priority 1 from %s to %s blackhole", verb, m.addr, o.addr)
				ip(m.t, "rule %s priority 1 from %s to %s blackhole", verb, o.addr, m.addr)
			}
		}
	}
	rules("add")
	return func() { rules("del") }
}
