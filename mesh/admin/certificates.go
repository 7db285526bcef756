package admin

import (
	"cmp"
	"crypto/ed25519"
	"crypto/hkdf"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"errors"
	"math/big"
	"net"
	"os"
	"path/filepath"
	"time"
)

// serverName is in every broker's certificate. Clients ask for it, and trust only
// the mesh's own authority, so a broker can be reached at any address.
const serverName = "broker.meshmail.invalid"

const (
	authorityFile = "ca.pem"
	certFile      = "cert.pem"
	keyFile       = "key.pem"
)

var endOfTime = time.Date(9999, 12, 31, 23, 59, 59, 0, time.UTC)

// template never expires, and has no field that varies: the authority is made anew from the keys each time.
func template(name string) *x509.Certificate {
	return &x509.Certificate{
		Subject: pkix.Name{CommonName: name}, BasicConstraintsValid: true,
		NotBefore: time.Unix(0, 0), NotAfter: endOfTime,
	}
}

func (k *Keys) authority() (*x509.Certificate, ed25519.PrivateKey) {
	// None of these can fail on these inputs.
	seed, _ := hkdf.Key(sha256.New, k.root, nil, "certificate authority", ed25519.SeedSize)
	key, ca := ed25519.NewKeyFromSeed(seed), template("meshmail")
	ca.IsCA, ca.KeyUsage, ca.SerialNumber = true, x509.KeyUsageCertSign, big.NewInt(1)
	der, _ := x509.CreateCertificate(rand.Reader, ca, ca, key.Public(), key)
	ca, _ = x509.ParseCertificate(der)
	return ca, key
}

func (k *Keys) authorityPEM() string {
	ca, _ := k.authority()
	return string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: ca.Raw}))
}

// writeCertificate puts a new broker certificate, its key and the authority in dir.
func (k *Keys) writeCertificate(dir string, hosts ...string) error {
	ca, caKey := k.authority()
	public, private, _ := ed25519.GenerateKey(rand.Reader)
	leaf := template(serverName)
	leaf.DNSNames, leaf.KeyUsage = []string{serverName}, x509.KeyUsageDigitalSignature
	leaf.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth}
	for _, host := range hosts {
		if ip := net.ParseIP(host); ip != nil {
			leaf.IPAddresses = append(leaf.IPAddresses, ip)
		} else {
			leaf.DNSNames = append(leaf.DNSNames, host)
		}
	}
	cert, err := x509.CreateCertificate(rand.Reader, leaf, ca, public, caKey)
	key, _ := x509.MarshalPKCS8PrivateKey(private)
	if err = cmp.Or(err, os.MkdirAll(dir, 0o700)); err != nil {
		return err
	}
	write := func(name, kind string, der []byte) error {
		return os.WriteFile(filepath.Join(dir, name), pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der}), 0o600)
	}
	return errors.Join(write(authorityFile, "CERTIFICATE", ca.Raw), write(certFile, "CERTIFICATE", cert), write(keyFile, "PRIVATE KEY", key))
}
