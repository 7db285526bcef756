package admin

import (
	"context"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/jwt/v2"

	"github.com/meshmail/meshmail/mesh"
)

// updateAccount gives the broker the NATS account that keeps a space apart, with any users to revoke.
func (k *Keys) updateAccount(ctx context.Context, space string, route mesh.Route, revoke []string) error {
	system, err := k.ConnectExisting(systemSpace, route)
	if err != nil {
		return err
	}
	defer system.Close()
	unlock, err := k.lock()
	if err != nil {
		return err
	}
	defer unlock()
	known, err := system.Store.Request(ctx, "$SYS.REQ.ACCOUNT."+k.account(space).public+".CLAIMS.LOOKUP", nil)
	if err != nil || len(known.Data) > 0 && revoke == nil {
		return err
	}
	old, err := jwt.DecodeAccountClaims(string(known.Data))
	if err != nil {
		old = new(jwt.AccountClaims)
	}
	token, err := k.accountToken(space, old, revoke, time.Now())
	if err != nil {
		return err
	}
	answer, err := system.Store.Request(ctx, "$SYS.REQ.CLAIMS.UPDATE", []byte(token))
	if err != nil {
		return err
	}
	var result struct{ Error *struct{ Description string } }
	if err = json.Unmarshal(answer.Data, &result); result.Error != nil {
		err = fmt.Errorf("the broker refused space %s: %s", space, result.Error.Description)
	}
	return err
}

// accountToken returns the account that replaces old, which is what one node knows. It needs the keys' lock.
func (k *Keys) accountToken(space string, old *jwt.AccountClaims, revoke []string, now time.Time) (string, error) {
	claims := jwt.NewAccountClaims(k.account(space).public)
	claims.Name = space
	claims.Limits.JetStreamLimits = jwt.JetStreamLimits{DiskStorage: jwt.NoLimit, Streams: jwt.NoLimit, Consumer: jwt.NoLimit}
	// The list is kept here too, since the node that answered may have missed an earlier revocation.
	revoked, err := k.addToList(space+".revoked", revoke...)
	if err != nil {
		return "", err
	}
	// NATS revokes what a key was issued up to a time, and the issuer's clock may have been
	// ahead of ours. No invitation's key is used twice, so each is revoked for all time.
	for _, user := range slices.AppendSeq(revoked, maps.Keys(old.Revocations)) {
		claims.RevokeAt(user, endOfTime)
	}
	issued := int64(1) // an account that revokes nobody must never win over one that does
	if len(claims.Revocations) > 0 {
		if issued, err = k.nextIssueTime(space, max(now.Unix(), old.IssuedAt+1)); err != nil {
			return "", err
		}
	}
	return encodeIssuedAt(claims, k.operator(), issued)
}

// nextIssueTime returns and records a second, from earliest on, that is later than any it has returned for the space.
// Nodes that catch up keep the account with the later issue time, so a clock that stepped back would undo a revocation.
func (k *Keys) nextIssueTime(space string, earliest int64) (int64, error) {
	earlier, err := k.addToList(space + ".issued")
	if err != nil {
		return 0, err
	}
	for _, text := range earlier {
		second, _ := strconv.ParseInt(text, 10, 64) // a damaged line counts as 0
		earliest = max(earliest, second+1)
	}
	_, err = k.addToList(space+".issued", strconv.FormatInt(earliest, 10))
	return earliest, err
}

// encodeIssuedAt signs claims with a given issue time, where package jwt always takes the clock's.
func encodeIssuedAt(claims *jwt.AccountClaims, signer key, issued int64) (string, error) {
	token, err := claims.Encode(signer) // for the header, and the fields that it fills in
	if err != nil {
		return "", err
	}
	claims.IssuedAt, claims.ID = issued, ""
	payload, _ := json.Marshal(claims)
	claims.ID = fmt.Sprintf("%X", sha256.Sum256(payload)) // a node skips an account whose id it has
	payload, _ = json.Marshal(claims)
	header, _, _ := strings.Cut(token, ".")
	signed := header + "." + base64.RawURLEncoding.EncodeToString(payload)
	signature, err := signer.Sign([]byte(signed))
	return signed + "." + base64.RawURLEncoding.EncodeToString(signature), err
}
