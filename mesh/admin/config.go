package admin

import (
	"fmt"
	"net"
	"path/filepath"
	"strings"

	"github.com/nats-io/jwt/v2"
)

// ServerConfig returns the nats-server configuration of this machine's broker, which stores its data in dir.
func (k *Keys) ServerConfig(dir string) (string, error) {
	if k.Network.Listen == "" {
		return k.config(dir, `listen: "127.0.0.1:-1"`)
	}
	host, _, _ := net.SplitHostPort(k.Network.Servers[0])
	if err := k.writeCertificate(dir, host); err != nil {
		return "", err
	}
	return k.config(dir, fmt.Sprintf("listen: %s\ntls { %s }", quote(k.Network.Listen), tlsFiles(dir)))
}

func tlsFiles(dir string) string {
	return fmt.Sprintf("cert_file: %s, key_file: %s, timeout: 5", quote(filepath.Join(dir, certFile)), quote(filepath.Join(dir, keyFile)))
}

// config returns a configuration that starts with listening, and trusts these keys alone.
func (k *Keys) config(dir, listening string) (string, error) {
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
resolver_preload { %s: %q }
`, listening, quote(dir), operatorJWT, system.public, quote(filepath.Join(dir, "accounts")), system.public, systemJWT), err
}

// quote writes a string in nats-server's syntax, which lacks Go's Unicode escapes.
func quote(s string) string {
	return `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`, "\n", `\n`).Replace(s) + `"`
}
