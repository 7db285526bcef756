package admin

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/nats-io/jwt/v2"

	"github.com/meshmail/meshmail/mesh"
)

// updateAccount gives the broker the NATS account that keeps a space apart, with any users to revoke.
func (k *Keys) updateAccount(ctx context.Context, space string, route mesh.Route, revoke []string) error {
	system, err := k.Look(systemSpace, route)
	if err != nil {
		return err
	}
	defer system.Close()
	unlock, err := k.lock()
	if err != nil {
		return err
	}
	defer unlock()
	account := k.account(space)
	known, err := system.Request(ctx, "$SYS.REQ.ACCOUNT."+account.public+".CLAIMS.LOOKUP", nil)
	if err != nil || len(known.Data) > 0 && revoke == nil {
		return err
	}
	if old, err := jwt.DecodeAccountClaims(string(known.Data)); err == nil {
		time.Sleep(time.Until(time.Unix(old.IssuedAt+1, 0))) // a node that catches up keeps the later of two, by the second
	}
	claims := jwt.NewAccountClaims(account.public)
	claims.Name = space
	claims.Limits.JetStreamLimits = jwt.JetStreamLimits{DiskStorage: jwt.NoLimit, Streams: jwt.NoLimit, Consumer: jwt.NoLimit}
	// The list is kept here, since the node that answered may have missed an earlier revocation.
	revoked, err := k.addToList(space+".revoked", revoke...)
	if err != nil {
		return err
	}
	for _, user := range revoked {
		claims.Revoke(user)
	}
	token, err := claims.Encode(k.operator())
	if err != nil {
		return err
	}
	answer, err := system.Request(ctx, "$SYS.REQ.CLAIMS.UPDATE", []byte(token))
	if err != nil {
		return err
	}
	var result struct{ Error *struct{ Description string } }
	if err = json.Unmarshal(answer.Data, &result); result.Error != nil {
		err = fmt.Errorf("the broker refused space %s: %s", space, result.Error.Description)
	}
	return err
}
