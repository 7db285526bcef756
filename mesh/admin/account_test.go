package admin

import (
	"slices"
	"testing"
	"time"

	"github.com/nats-io/jwt/v2"
)

func TestRevocationsHoldWhateverTheClocksDid(t *testing.T) {
	t.Parallel()
	k, err := MakeKeys(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	now, none := time.Now(), new(jwt.AccountClaims)
	var last *jwt.AccountClaims
	var revoked []string
	next := func(old *jwt.AccountClaims, clock time.Duration, users ...string) {
		t.Helper()
		token, err := k.accountToken("s", old, users, now.Add(clock))
		if err != nil {
			t.Fatal(err)
		}
		claims, err := jwt.DecodeAccountClaims(token)
		if err != nil {
			t.Fatal(err)
		}
		if last != nil && (claims.IssuedAt <= max(last.IssuedAt, old.IssuedAt) || claims.ID == last.ID) {
			t.Fatalf("a node would keep the account of %d or %d over the newer one of %d", last.IssuedAt, old.IssuedAt, claims.IssuedAt)
		}
		last, revoked = claims, append(revoked, users...)
		for _, user := range revoked {
			if !claims.Revocations.IsRevoked(user, now.AddDate(100, 0, 0)) {
				t.Fatalf("%s is taken if its issuer's clock was ahead", user)
			}
		}
	}
	next(none, time.Hour)
	next(last, -time.Hour, "a")
	next(last, 24*time.Hour, "b")
	next(none, 0, "c") // the node that answered has missed all that
	next(last, 0, "d")

	// The keys folder is an older copy, and the broker knows more.
	known := jwt.NewAccountClaims(last.Subject)
	known.IssuedAt, revoked = now.AddDate(1, 0, 0).Unix(), append(revoked, "e")
	known.Revoke("e")
	next(known, 0, "f")
}

func TestCredentialsAllowOnlyClientConnections(t *testing.T) {
	t.Parallel()
	k := &Keys{root: []byte("secret")}
	for _, name := range []string{"bob", OperatorName} {
		cred, err := k.Issue("s", name, nil)
		if err != nil {
			t.Fatal(err)
		}
		claims, err := jwt.DecodeUserClaims(cred.JWT)
		if err != nil || !slices.Equal(claims.AllowedConnectionTypes, jwt.StringList{jwt.ConnectionTypeStandard}) {
			t.Fatalf("%s: %v, %v", name, claims, err)
		}
	}
}
