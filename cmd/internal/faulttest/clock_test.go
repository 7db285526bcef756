//go:build faults && linux

package faulttest

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

// Linux has one wall clock for all namespaces. So the tests run a build of meshmail whose
// package time adds an offset, and each machine has a copy of it with an offset of its own.

var steppedBinary = filepath.Join(mt.Root(), ".cache", "faults", "meshmail")

func buildStepped() error {
	ctx, dir := context.Background(), filepath.Dir(steppedBinary)
	root, err := exec.CommandContext(ctx, "go", "env", "GOROOT").Output()
	if err != nil {
		return err
	}
	pkg := filepath.Join(strings.TrimSpace(string(root)), "src", "time")
	source, err := os.ReadFile(filepath.Join(pkg, "time.go"))
	if err != nil {
		return err
	}
	const call = ":= runtimeNow()"
	if bytes.Count(source, []byte(call)) != 1 {
		return errors.New("this Go's time.Now does not call runtimeNow, so its clock cannot be stepped")
	}
	changed, overlay := filepath.Join(dir, "time.go.txt"), filepath.Join(dir, "overlay.json")
	files, _ := json.Marshal(map[string]map[string]string{"Replace": {
		filepath.Join(pkg, "time.go"):    changed,
		filepath.Join(pkg, "stepped.go"): filepath.Join(mt.Root(), "cmd", "internal", "faulttest", "testdata", "clock.go.txt"),
	}})
	source = bytes.Replace(source, []byte(call), []byte(":= steppedNow()"), 1)
	if err := errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(changed, source, 0o600), os.WriteFile(overlay, files, 0o600)); err != nil {
		return err
	}
	if out, err := exec.CommandContext(ctx, "go", "build", "-C", mt.Root(), "-overlay", overlay, "-o", steppedBinary, "./cmd/meshmail").CombinedOutput(); err != nil {
		return fmt.Errorf("building meshmail with a clock that steps: %w\n%s", err, out)
	}
	return nil
}

// program is the path of a copy of meshmail, all of whose processes share a clock.
type program string

func newProgram(t *testing.T) program {
	path := filepath.Join(t.TempDir(), "meshmail")
	copyAll(t, steppedBinary, path)
	mt.Must(t, os.WriteFile(path+".clock", []byte{0}, 0o600))
	return program(path)
}

// clockStep is the unit of testdata/clock.go.txt.
const clockStep = 3 * time.Minute

// setClock makes the program's clock wrong by up to 127 steps either way.
func (p program) setClock(t *testing.T, steps int) {
	file, err := os.OpenFile(string(p)+".clock", os.O_WRONLY, 0)
	if err == nil {
		_, err = file.Write([]byte{byte(steps)})
		err = errors.Join(err, file.Close())
	}
	if err != nil {
		t.Error(err)
	}
}

// The clock faults would pass for nothing if the clock did not move.
func TestClockStepsInARunningBroker(t *testing.T) {
	t.Parallel()
	p := newProgram(t)
	m := mt.New(t)
	m.Program = string(p)
	ann, bob := m.Start("ann"), m.Start("bob")
	for _, steps := range []int{100, -100} {
		p.setClock(t, steps)
		ann.DM("bob", "now")
		it := bob.Next()
		bob.Ack(it.ID)
		mt.Equal(t, []time.Duration{time.Until(it.Time).Round(clockStep)}, []time.Duration{time.Duration(steps) * clockStep})
	}
}
