package admin

import (
	"bytes"
	"cmp"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/google/renameio/v2"
	"github.com/nats-io/nkeys"

	"github.com/meshmail/meshmail/mesh"
	"github.com/meshmail/meshmail/mesh/internal/wire"
	"github.com/meshmail/meshmail/mesh/message"
)

// Network is where a mesh is when other machines can reach it.
type Network struct {
	Format int `json:"format"`
	// Listen is where this machine's broker listens. If it is empty and there are Servers, the mesh is elsewhere.
	Listen string `json:"listen,omitempty"`
	// Servers are the addresses that other machines dial.
	Servers  []string `json:"servers,omitempty"`
	Replicas int      `json:"replicas,omitempty"`
	Account  *Account `json:"account,omitempty"`
	// Previous is where the mesh was before it moved to a cluster.
	Previous *Network `json:"previous,omitempty"`
}

// Account is a NATS account that its own operator has handed over for one space.
type Account struct {
	Space string `json:"space"`
	// Seed is the account's key, or with ID one of its signing keys.
	Seed string `json:"seed"`
	ID   string `json:"id,omitempty"`
	CA   string `json:"ca,omitempty"`
}

// Elsewhere reports whether the mesh has no broker in this home.
func (n Network) Elsewhere() bool { return n.Listen == "" && len(n.Servers) > 0 }

const networkFile = "network.json"

func (k *Keys) loadNetwork() error {
	path := filepath.Join(k.dir, networkFile)
	data, err := ReadSmallFile(path, maxListFile)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err == nil && (json.Unmarshal(data, &k.Network) != nil || k.Network.Format != wire.NetworkVersion) {
		err = fmt.Errorf("%s is damaged, or from a newer meshmail", path)
	}
	return err
}

// SetNetwork stores where the mesh is.
func (k *Keys) SetNetwork(n Network) error {
	n.Format, k.Network = wire.NetworkVersion, n
	data, _ := json.MarshalIndent(n, "", "  ")
	return renameio.WriteFile(filepath.Join(k.dir, networkFile), data, 0o600)
}

// Move is SetNetwork that keeps where the mesh was, for MoveBack.
func (k *Keys) Move(n Network) error {
	previous := k.Network
	// Repeating a move adds no step to undo.
	if n.Previous = previous.Previous; !slices.Equal(n.Servers, previous.Servers) || !reflect.DeepEqual(n.Account, previous.Account) {
		n.Previous = &previous
	}
	return k.SetNetwork(n)
}

// MoveBack undoes the last Move. If that kept nothing, the home returns to a broker of its own.
func (k *Keys) MoveBack() error {
	if !k.Network.Elsewhere() {
		return message.Invalid.Errorf("this home uses its own broker, so there is nothing to undo")
	}
	return k.SetNetwork(*cmp.Or(k.Network.Previous, new(Network)))
}

// Route returns the way to the mesh: through dial, if its broker is in this home and dial is not nil.
func (k *Keys) Route(dial func() (net.Conn, error)) mesh.Route {
	switch n := k.Network; {
	case n.Account != nil:
		return mesh.Route{Servers: n.Servers, CA: n.Account.CA}
	case n.Elsewhere() || dial == nil:
		return mesh.Route{Servers: n.Servers, CA: k.authorityPEM(), ServerName: serverName}
	}
	return mesh.Route{Dial: dial, LazyCA: k.authorityPEM, ServerName: serverName}
}

// ReadAccountKey returns the seed in a key file as nsc writes one.
func ReadAccountKey(path string) (string, error) {
	text, err := ReadSmallFile(path, MaxSmallFile)
	if err != nil {
		return "", err
	}
	seed := regexp.MustCompile(`\bSA[A-Z2-7]{56}\b`).Find(text)
	if _, err := nkeys.FromSeed(seed); err != nil {
		return "", message.Invalid.Errorf("%s holds no whole account seed, which starts with SA and has 58 characters", path)
	}
	return string(seed), nil
}

// ReadAuthorities returns the certificates in a PEM file, and nothing else that it holds: they go into every invitation.
func ReadAuthorities(path string) (string, error) {
	text, err := ReadSmallFile(path, MaxSmallFile)
	if err != nil {
		return "", err
	}
	var certificates []byte
	// Package pem takes no indented line, and no CR alone as a line's end.
	text = regexp.MustCompile(`\s*[\r\n]\s*`).ReplaceAll(bytes.TrimSpace(text), []byte("\n"))
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if _, err := x509.ParseCertificate(block.Bytes); err == nil {
			certificates = append(certificates, pem.EncodeToMemory(block)...)
		}
	}
	if certificates == nil {
		return "", message.Invalid.Errorf("%s holds no whole certificate in PEM form", path)
	}
	return string(certificates), nil
}

// FormatFile holds FolderFormat, the version of the layout of a home or of a node's folder.
const (
	FormatFile   = "format"
	FolderFormat = "1"
)

// NodeConfig is the name of a node's configuration within its folder.
const NodeConfig = "nats.conf"

// Node is one server of a cluster.
type Node struct {
	Host            string
	Port, RoutePort int
}

// WriteCluster writes a folder for each node, which meshmail or stock nats-server
// can run from, and makes the cluster this home's mesh. No node gets the keys.
func (k *Keys) WriteCluster(dir string, nodes []Node) (folders []string, err error) {
	if old, _ := os.ReadDir(dir); slices.ContainsFunc(old, func(e fs.DirEntry) bool { return strings.HasPrefix(e.Name(), "node-") }) {
		return nil, message.Conflict.Errorf("%s already holds a cluster's nodes: give another --out", dir)
	}
	var hosts, servers, routes []string
	for _, n := range nodes {
		hosts = append(hosts, n.Host)
		servers = append(servers, net.JoinHostPort(n.Host, strconv.Itoa(n.Port)))
		routes = append(routes, net.JoinHostPort(n.Host, strconv.Itoa(n.RoutePort)))
	}
	for i := range nodes {
		name := fmt.Sprint("node-", i+1)
		folder := filepath.Join(dir, name)
		// Only nodes have certificates, so checking a peer's keeps everyone else out of the cluster.
		config, err := k.config("data", fmt.Sprintf(`# Run from this folder: meshmail up --node . or nats-server -c %s
server_name: %s
listen: %q
tls { %[4]s }
cluster {
  name: meshmail
  listen: %[5]q
  routes: ["nats://%[6]s"]
  tls { %[4]s, ca_file: %[7]q }
  ping_interval: "1s"
}`, NodeConfig, name, servers[i], tlsFiles(""), routes[i], strings.Join(routes, `", "nats://`), authorityFile))
		if err == nil {
			err = k.writeCertificate(folder, hosts...)
		}
		write := func(name, text string) error { return os.WriteFile(filepath.Join(folder, name), []byte(text), 0o600) }
		if err = cmp.Or(err, write(NodeConfig, config), write(FormatFile, FolderFormat)); err != nil {
			return nil, err
		}
		folders = append(folders, folder)
	}
	return folders, k.Move(Network{Servers: servers, Replicas: min(len(nodes), 3)})
}
