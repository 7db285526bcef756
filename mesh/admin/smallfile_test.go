package admin_test

import (
	"bytes"
	"encoding/pem"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/nats-io/nkeys"
	"golang.org/x/text/encoding/unicode"

	"github.com/meshmail/meshmail/mesh"
	"github.com/meshmail/meshmail/mesh/admin"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

func TestEndlessFilesAreRefused(t *testing.T) {
	t.Parallel()
	home := func(name string) func(string) error {
		return func(path string) error {
			dir := t.TempDir()
			_, err := admin.MakeKeys(dir)
			mt.Must(t, err)
			_ = os.Remove(filepath.Join(dir, name))
			mt.Must(t, os.Symlink(path, filepath.Join(dir, name)))
			_, err = admin.ReadKeys(dir)
			return err
		}
	}
	big := filepath.Join(t.TempDir(), "big")
	mt.Must(t, os.WriteFile(big, nil, 0o600))
	mt.Must(t, os.Truncate(big, 1<<30))
	for name, read := range map[string]func(string) error{
		"invitation":  func(path string) error { _, err := admin.ReadInvitation(path); return err },
		"account key": func(path string) error { _, err := admin.ReadAccountKey(path); return err },
		"authorities": func(path string) error { _, err := admin.ReadAuthorities(path); return err },
		"root key":    home("root.key"),
		"network":     home("network.json"),
	} {
		for _, path := range []string{big, "/dev/zero"} {
			mt.Contains(t, fmt.Sprint(name, ": ", read(path)), "over the limit of")
		}
	}
}

func TestPipeIsReadOnlyIfItHasAWriter(t *testing.T) {
	t.Parallel()
	written, idle := filepath.Join(t.TempDir(), "pipe"), filepath.Join(t.TempDir(), "pipe")
	mt.Must(t, syscall.Mkfifo(written, 0o600))
	mt.Must(t, syscall.Mkfifo(idle, 0o600))
	go func() { _ = os.WriteFile(written, []byte("key"), 0o600) }() // or the read fails
	text, err := admin.ReadSmallFile(written, 3)
	mt.Must(t, err)
	mt.Equal(t, text, []byte("key"))
	_, err = admin.ReadSmallFile(idle, 3)
	mt.Contains(t, fmt.Sprint(err), "nothing writes to")
}

func TestFilesAreReadAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	keys, err := admin.MakeKeys(t.TempDir())
	mt.Must(t, err)
	cred, err := keys.Issue("s", "bob", nil)
	mt.Must(t, err)
	ca := keys.Route(nil).CA
	account, _ := nkeys.CreateAccount()
	seed, _ := account.Seed()
	invitation := func(cred mesh.Credential) string {
		var text bytes.Buffer
		mt.Must(t, (&admin.Invitation{Format: 1, Route: mesh.Route{Servers: []string{"a:1"}}, Agents: []mesh.Credential{cred}}).Write(&text))
		return text.String()
	}
	write := func(text string) string {
		path := filepath.Join(t.TempDir(), "file")
		mt.Must(t, os.WriteFile(path, []byte(text), 0o600))
		return path
	}
	for _, save := range []func(string) string{
		func(s string) string { return "\ufeff" + strings.ReplaceAll(s, "\n", "\r\n") },
		func(s string) string { return "  " + strings.ReplaceAll(s, "\n", " \n\n  ") },
		func(s string) string { return "Here it is:\n" + s + "\nRegards, Ann\n" },
		func(s string) string { return regexp.MustCompile(`.{72}`).ReplaceAllString(s, "$0\n") },
		func(s string) string {
			s, _ = unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(s)
			return s
		},
	} {
		inv, err := admin.ReadInvitation(write(save(invitation(cred))))
		mt.Must(t, err)
		key, err := admin.ReadAccountKey(write(save(string(seed))))
		mt.Must(t, err)
		// A private key beside the certificate must not reach an invitation.
		authorities, err := admin.ReadAuthorities(write(save(ca + string(pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: seed})))))
		mt.Must(t, err)
		mt.Equal(t, []string{inv.Agents[0].JWT, key, authorities}, []string{cred.JWT, string(seed), ca})
	}
	whole := invitation(cred)
	cred.Agent = "../bob"
	for _, text := range []string{whole[:len(whole)-10], invitation(cred)} {
		_, err = admin.ReadInvitation(write(text))
		mt.Contains(t, fmt.Sprint(err), "not a whole invitation")
	}
}
