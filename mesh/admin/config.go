package admin

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/nats-io/jwt/v2"
)

// ServerConfig returns the nats-server configuration of this machine's broker, which stores its data in dir.
// spaces are those that the machine has used.
func (k *Keys) ServerConfig(dir string, spaces []string) (string, error) {
	lost, err := k.lostAccounts(dir, spaces)
	if err != nil {
		return "", err
	}
	if k.Network.Listen == "" {
		return k.config(dir, `listen: "127.0.0.1:-1"`, lost...)
	}
	host, _, _ := net.SplitHostPort(k.Network.Servers[0])
	if err := k.writeCertificate(dir, host); err != nil {
		return "", err
	}
	return k.config(dir, fmt.Sprintf("listen: %s\ntls { %s }", quote(k.Network.Listen), tlsFiles(dir)), lost...)
}

// lostAccounts returns entries that give the broker back each account whose streams it has and whose record it lacks.
// With those it opens the streams before it lets anyone in. Opened later, they look missing for a moment, and would be made anew.
func (k *Keys) lostAccounts(dir string, spaces []string) (entries []string, err error) {
	for _, space := range spaces {
		id := k.account(space).public
		if _, err := os.Stat(filepath.Join(dir, "accounts", id+".jwt")); err == nil {
			continue
		}
		if _, err := os.Stat(filepath.Join(dir, "jetstream", id)); err != nil {
			continue
		}
		unlock, err := k.lock()
		if err != nil {
			return nil, err
		}
		token, err := k.accountToken(space, new(jwt.AccountClaims), nil, time.Now())
		if unlock(); err != nil {
			return nil, err
		}
		entries = append(entries, preload(id, token))
	}
	return entries, nil
}

func preload(account, token string) string { return fmt.Sprintf("%s: %q", account, token) }

func tlsFiles(dir string) string {
	return fmt.Sprintf("cert_file: %s, key_file: %s, timeout: 5", quote(filepath.Join(dir, certFile)), quote(filepath.Join(dir, keyFile)))
}

// config returns a configuration that starts with listening, and trusts these keys alone.
func (k *Keys) config(dir, listening string, accounts ...string) (string, error) {
	operator, system := k.operator(), k.account(systemSpace)
	operatorClaims := jwt.NewOperatorClaims(operator.public)
	operatorClaims.Name, operatorClaims.SystemAccount = "meshmail", system.public
	operatorJWT, err := operatorClaims.Encode(operator)
	if err != nil {
		return "", err
	}
	systemClaims := jwt.NewAccountClaims(system.public)
	systemClaims.Name = systemSpace
	systemJWT, err := systemClaims.Encode(operator)
	return fmt.Sprintf(`%s
# A credential lists its permissions, which can outgrow the default 4 KiB.
max_control_line: 256KB
# A machine that vanishes counts as offline within half a minute.
ping_interval: "10s"
jetstream {
  store_dir: %s
  # The default, every two minutes, loses acknowledged messages on a power failure.
  sync_interval: always
  # Left unset, the limit would stay at three quarters of what was free at the start.
  max_file_store: 1000000TB
}
operator: %q
system_account: %q
# A node that was down takes this long to hear of a revocation.
resolver { type: full, dir: %s, interval: "500ms" }
resolver_preload { %s }
`, listening, quote(dir), operatorJWT, system.public, quote(filepath.Join(dir, "accounts")),
		strings.Join(append(accounts, preload(system.public, systemJWT)), ", ")), err
}

// quote writes a string in nats-server's syntax, which lacks Go's Unicode escapes.
func quote(s string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(s) + `"`
}
