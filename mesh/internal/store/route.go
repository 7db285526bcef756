package store

import (
	"bufio"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"io"
	"net"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"golang.org/x/mod/semver"

	"github.com/meshmail/meshmail/mesh/message"
)

// Route is the way to a broker.
type Route struct {
	// Dial, if set, opens the connection, the first time and after every loss. Otherwise Servers are tried.
	Dial    func() (net.Conn, error) `json:"-"`
	Servers []string                 `json:"servers"`
	// CA holds, as PEM, the only authorities to trust. Without it the system's are.
	CA string `json:"ca,omitempty"`
	// LazyCA stands in for CA where TLS is seldom needed.
	LazyCA func() string `json:"-"`
	// ServerName, if set, is what the certificate must name instead of the address.
	ServerName string `json:"serverName,omitempty"`
}

func (r Route) tlsConfig() *tls.Config {
	config := &tls.Config{ServerName: r.ServerName, MinVersion: tls.VersionTLS12}
	if r.LazyCA != nil {
		r.CA = r.LazyCA()
	}
	if r.CA != "" {
		config.RootCAs = x509.NewCertPool()
		config.RootCAs.AppendCertsFromPEM([]byte(r.CA)) // with none, the handshake fails and says so
	}
	return config
}

func (r Route) apply(o *nats.Options) error {
	if r.Dial == nil {
		// Nothing crosses a network in the clear, and a server that is cut off is left within seconds.
		o.Secure, o.TLSConfig, o.Timeout, o.PingInterval = true, r.tlsConfig(), attemptTimeout, attemptTimeout
		o.Servers, o.IgnoreDiscoveredServers = r.Servers, true
	}
	return nil
}

func (r Route) dial(network, address string) (net.Conn, error) {
	if r.Dial == nil {
		return (&net.Dialer{Timeout: time.Second}).DialContext(context.Background(), network, address)
	}
	conn, err := r.Dial()
	if err != nil {
		return nil, err
	}
	// A local broker can start or stop asking for TLS under a running sidecar. nats.go takes any
	// TLS setting as a demand for it, so it gets none, and the greeting decides here.
	_ = conn.SetDeadline(time.Now().Add(attemptTimeout)) // nats.go sets its own next
	greeting, err := bufio.NewReader(conn).ReadString('\n')
	if err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	if strings.Contains(greeting, `"tls_required":true`) {
		conn = tls.Client(conn, r.tlsConfig())
	}
	return greeted{conn, io.MultiReader(strings.NewReader(greeting), conn)}, nil
}

// greeted is a connection with its first line put back.
type greeted struct {
	net.Conn
	all io.Reader
}

func (g greeted) Read(p []byte) (int, error) { return g.all.Read(p) }

// oldestServer is the first nats-server known to refuse reply subjects under "$JS."; see wire.Prefix.
const oldestServer = "v2.15.3"

func checkServer(version string) error {
	if semver.Compare("v"+version, oldestServer) < 0 {
		return message.Invalid.Errorf("the broker is nats-server %s, and meshmail needs %s or later, or members could forge each other's mail", message.Quote(version), oldestServer[1:])
	}
	return nil
}
