package web_test

import (
	"strings"
	"testing"

	mt "github.com/meshmail/meshmail/sidecar/meshtest"
)

func TestDeepOrWideBodyIsRefusedByItsLimit(t *testing.T) {
	t.Parallel()
	s := serve(t, mt.New(t))
	mt.Contains(t, s.call("state", "%s", strings.Repeat("[", 1<<20)), "413", "limit of 64")
	mt.Contains(t, s.call("send", `{"arguments":%s`, strings.Repeat(`{"a":`, 200_000)), "413", "limit of 64")
	mt.Contains(t, s.call("receipts", `{"messages":[{}%s]}`, strings.Repeat(",{}", 300_000)), "413", "limit of 10000 values")
	mt.Contains(t, s.call("send", `{"tool":"mesh_dm","arguments":{"to":"nobody","text":"%s"}}`, strings.Repeat("[,", 20_000)), "404")
}
