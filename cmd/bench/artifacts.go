package main

import (
	"encoding/json"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/meshmail/meshmail/sidecar"
	"github.com/meshmail/meshmail/sidecar/protocol"
)

// agent returns an agent inside this process.
func (r *rig) agent(name string) *sidecar.Sidecar {
	agent := must(sidecar.OpenWithoutName(r.ctx, sidecar.Config{Home: r.home, Space: space, Agent: name, Program: r.binary}))
	r.later(agent.Close)
	return agent
}

func artifacts(r *rig) {
	store := r.agent(r.name()).Artifacts
	objects := must(r.jetStream().CreateObjectStore(r.ctx, jetstream.ObjectStoreConfig{Bucket: "bench"}))
	for _, size := range []struct {
		label    string
		bytes, n int
	}{{"10 KiB", 10 << 10, 100}, {"32 MiB", 32 << 20, 5}} {
		content := prose(size.bytes)
		var id, name string
		versus("artifact put, "+size.label+" (vs object store)", "Go", size.n, func() time.Duration {
			name = r.name()
			return timed(func() { must(objects.Put(r.ctx, jetstream.ObjectMeta{Name: name}, strings.NewReader(content))) })
		}, timing(func() {
			id = must(store.Put(r.ctx, "bench", strings.NewReader(content))).ID
		}))
		versus("artifact get, "+size.label+" (vs object store)", "Go", size.n, timing(func() {
			object := must(objects.Get(r.ctx, name))
			must(io.Copy(io.Discard, object))
			check(object.Close())
		}), timing(func() {
			must(must(store.Open(r.ctx, id)).WriteTo(io.Discard))
		}))
	}
}

func enforcing(r *rig) {
	name := r.name()
	session := r.agent(name).NewSession()
	settings := json.RawMessage(`{"enabled": true, "retrievalToolAvailable": true}`)
	var messages []object
	var trials []trial
	var small []byte
	for _, calls := range []int{100, 1000} {
		for n := len(messages) / 2; n < calls; n++ {
			id, text := fmt.Sprint("call-", n), prose(19_000+n%100)
			_, _, err := session.Pack(r.ctx, "read", id, text)
			check(err)
			messages = append(messages,
				object{"role": "assistant", "content": []object{{"type": "tool_use", "id": id, "name": "read"}}},
				object{"role": "user", "content": []object{{"type": "tool_result", "tool_use_id": id, "content": text}}})
		}
		raw := must(json.Marshal(messages))
		if small == nil {
			small = raw
		}
		trials = append(trials, timing(func() {
			expect(len(must(session.Enforce(r.ctx, raw, settings, 0)).Messages) < len(raw)/4, "too little was stubbed")
		}))
	}
	host := r.dial(r.sidecar(name).Socket)
	all := interleave(10, append(trials, timing(func() {
		host.call(protocol.ContextEnforce, protocol.Enforce{Messages: small, Settings: settings}, nil)
	}))...)
	reportTime("enforce, 20 MB (vs 2 MB)", "in process", all[1].median(), all[0].median())
	reportTime("enforce, 2 MB (vs in process)", "JSON-RPC", all[2].median(), all[0].median())
}
