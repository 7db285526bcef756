package client_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"testing"

	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

// meshmail is exec.Command("meshmail", args...), in a throwaway home.
var meshmail func(args ...string) *exec.Cmd

func TestMain(m *testing.M) {
	binary, err := mt.Build()
	check(err)
	home, err := os.MkdirTemp("", "meshmail-example-")
	check(err)
	meshmail = func(args ...string) *exec.Cmd {
		cmd := exec.CommandContext(context.Background(), binary, args...)
		cmd.Env = []string{"MESHMAIL_HOME=" + home}
		return cmd
	}
	m.Run()
	check(errors.Join(meshmail("down").Run(), os.RemoveAll(home)))
}
