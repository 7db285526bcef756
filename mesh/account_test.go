package mesh_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/nats-io/jwt/v2"
	"github.com/nats-io/nkeys"

	"github.com/meshmail/meshmail/mesh/admin"
	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

// theirServer runs stock nats-server with one account, and returns the arguments of a `cluster use` for it.
// change may alter the account, and is given the public half of the signing key that is handed over.
func theirServer(t *testing.T, settings string, change func(account *jwt.AccountClaims, signer string)) []string {
	dir := t.TempDir()
	// A node's folder supplies a certificate for loopback.
	keys, err := admin.MakeKeys(filepath.Join(dir, "keys"))
	mt.Must(t, err)
	folders, err := keys.WriteCluster(dir, []admin.Node{{Host: "127.0.0.1"}})
	mt.Must(t, err)
	create := func(kind nkeys.PrefixByte) (nkeys.KeyPair, string) {
		pair, _ := nkeys.CreatePair(kind)
		public, _ := pair.PublicKey()
		return pair, public
	}
	operator, operatorID := create(nkeys.PrefixByteOperator)
	signer, signerID := create(nkeys.PrefixByteAccount)
	_, accountID := create(nkeys.PrefixByteAccount)
	_, systemID := create(nkeys.PrefixByteAccount)
	account := jwt.NewAccountClaims(accountID)
	account.Limits.JetStreamLimits = jwt.JetStreamLimits{DiskStorage: jwt.NoLimit, Streams: jwt.NoLimit, Consumer: jwt.NoLimit}
	account.SigningKeys.Add(signerID)
	if change != nil {
		change(account, signerID)
	}
	encode := func(claims jwt.Claims) string {
		token, err := claims.Encode(operator)
		mt.Must(t, err)
		return token
	}
	address := fmt.Sprint("127.0.0.1:", mt.FreePort(t))
	config := fmt.Sprintf("listen: %q\ntls { cert_file: cert.pem, key_file: key.pem, timeout: 5 }\n%s\noperator: %q\nsystem_account: %q\nresolver: MEMORY\nresolver_preload { %[4]s: %[5]q, %s: %q }\n",
		address, settings, encode(jwt.NewOperatorClaims(operatorID)), systemID, encode(jwt.NewAccountClaims(systemID)), accountID, encode(account))
	seed, _ := signer.Seed()
	mt.Must(t, errors.Join(os.WriteFile(filepath.Join(folders[0], admin.NodeConfig), []byte(config), 0o600), os.WriteFile(dir+"/key", seed, 0o600)))
	stock, err := exec.CommandContext(t.Context(), "go", "tool", "-n", "nats-server").Output()
	mt.Must(t, err)
	server := exec.CommandContext(t.Context(), strings.TrimSpace(string(stock)), "-c", admin.NodeConfig)
	server.Dir = folders[0]
	mt.Must(t, server.Start())
	t.Cleanup(func() { _ = server.Wait() })
	mt.Eventually(t, "their server listens", func() bool {
		conn, err := new(net.Dialer).DialContext(t.Context(), "tcp", address)
		return err == nil && conn.Close() == nil
	})
	return []string{"cluster", "use", address, "--account-key", dir + "/key", "--account", accountID, "--ca", filepath.Join(folders[0], "ca.pem"), "--replicas", "1"}
}

const (
	withJetStream = "jetstream { store_dir: data }\n"
	withLongLines = "max_control_line: 256KB\n"
)

// theirStreams returns the streams that theirServer has on disk.
func theirStreams(use []string) []string {
	streams, _ := filepath.Glob(filepath.Join(filepath.Dir(use[8]), "data", "jetstream", "*", "streams", "[A-Z]*"))
	return streams
}

func TestClusterUseNamesWhatIsMissingAndChangesNothing(t *testing.T) {
	t.Parallel()
	m := mt.New(t)
	alice := m.Start("alice")
	for _, c := range []struct {
		says, settings string
		change         func(*jwt.AccountClaims, string)
		flags          []string
	}{
		{says: "no JetStream", settings: withLongLines},
		{says: "no JetStream", change: func(a *jwt.AccountClaims, _ string) { a.Limits.JetStreamLimits = jwt.JetStreamLimits{} }},
		{says: "max_bytes_required", change: func(a *jwt.AccountClaims, _ string) { a.Limits.MaxBytesRequired = true }},
		{says: "maximum number of streams", change: func(a *jwt.AccountClaims, _ string) { a.Limits.Streams = 5 }},
		{says: "--replicas 1", flags: []string{"--replicas", "3"}},
		{says: "max_control_line", settings: withJetStream},
		{says: "with --account", flags: []string{"--account", ""}},
		{says: "scoped signing key", change: func(a *jwt.AccountClaims, signer string) {
			scope := jwt.NewUserScope()
			scope.Key = signer
			a.SigningKeys.AddScopedSigner(scope)
		}},
	} {
		t.Run(c.says, func(t *testing.T) {
			if c.settings == "" {
				c.settings = withJetStream + withLongLines
			}
			use := theirServer(t, c.settings, c.change)
			out, err := m.Command(append(use, c.flags...)...).CombinedOutput()
			t.Logf("%s", out)
			mt.Contains(t, fmt.Sprint(err, string(out)), "exit status 1", c.says)
			mt.Equal(t, m.Keys().Network.Servers, nil)
			mt.Equal(t, theirStreams(use), nil)
		})
	}
	alice.DM("alice", "the home's broker still runs")
}

func TestClusterUseCanBeUndone(t *testing.T) {
	t.Parallel()
	m, use, backup := shared(t), theirServer(t, withJetStream+withLongLines, nil), filepath.Join(t.TempDir(), "backup")
	bobs := invite(m, "bob")
	m.Run("dm", "bob", "sent at home")
	m.Run("backup", backup)
	before, _ := json.Marshal(m.Keys().Network)
	m.Run(use...)
	if streams := strings.Join(theirStreams(use), " "); !strings.Contains(streams, "DIRECTORY") || strings.Contains(streams, "trial") {
		t.Fatalf("the account holds %s", streams)
	}
	m.Run("restore", backup)
	m.Run(use...)
	mt.Contains(t, m.Run("inbox", "--ack", "--as", "bob", "--role", "a,b,c"), "sent at home")

	m.Run("cluster", "undo")
	after, _ := json.Marshal(m.Keys().Network)
	mt.Equal(t, []string{string(after)}, []string{string(before)})
	mt.Contains(t, mt.New(t).Run("inbox", "--creds", bobs), "sent at home")
	out, _ := m.Command("cluster", "undo").CombinedOutput()
	mt.Contains(t, string(out), "nothing to undo")
}
