package hosts

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"github.com/coder/websocket"
	"github.com/tidwall/gjson"
)

// underCodexDaemon reports whether this process was started by the daemon that Codex's windows share.
func underCodexDaemon() bool {
	args, _ := hostArgs("codex", processArgs(hostProcess()))
	return slices.Contains(args, "--managed-daemon")
}

// codexDaemon is a client of the daemon's app-server protocol, which is like JSON-RPC over a WebSocket.
type codexDaemon struct {
	conn *websocket.Conn
	id   int64
}

func dialCodexDaemon(ctx context.Context) (*codexDaemon, error) {
	// The link's own path may be too long for a socket.
	socket, err := filepath.EvalSymlinks(codexHomeFile("app-server-control/app-server-control.sock"))
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", socket)
	}}
	conn, _, err := websocket.Dial(ctx, "ws://localhost/", &websocket.DialOptions{HTTPClient: &http.Client{Transport: transport}}) //nolint:bodyclose // Dial does
	if err != nil {
		return nil, err
	}
	conn.SetReadLimit(16 << 20)
	d := &codexDaemon{conn: conn}
	if _, err := d.call(ctx, "initialize", object{"clientInfo": object{"name": serverName, "version": "1"}}); err != nil {
		_ = conn.CloseNow()
		return nil, err
	}
	return d, nil
}

func (d *codexDaemon) call(ctx context.Context, method string, params object) (gjson.Result, error) {
	d.id++
	request := marshal(object{"id": d.id, "method": method, "params": params})
	for err := d.conn.Write(ctx, websocket.MessageText, request); ; {
		var data []byte
		if err == nil {
			_, data, err = d.conn.Read(ctx)
		}
		switch answer := gjson.ParseBytes(data); {
		case err != nil:
			return answer, err
		case answer.Get("method").Exists() || answer.Get("id").Int() != d.id:
		case answer.Get("error").Exists():
			return answer, fmt.Errorf("%s: %s", method, answer.Get("error.message").Str)
		default:
			return answer.Get("result"), nil
		}
	}
}

// server returns what the daemon knows of one of a thread's MCP servers.
func (d *codexDaemon) server(ctx context.Context, thread, name string) (gjson.Result, error) {
	list, err := d.call(ctx, "mcpServerStatus/list", object{"threadId": thread, "serverName": name, "detail": "toolsAndAuthOnly"})
	return list.Get(`data.#(name=="` + name + `")`), err
}

// locateCodex asks the daemon which thread this server is for, and which terminal shows that thread.
func locateCodex(ctx context.Context, q locationQuery) (location, error) {
	d, err := dialCodexDaemon(ctx)
	if err != nil {
		return location{}, err
	}
	defer func() { _ = d.conn.CloseNow() }()
	threads := []string{q.caller}
	if q.caller == "" {
		loaded, err := d.call(ctx, "thread/loaded/list", object{})
		if err != nil {
			return location{}, err
		}
		threads = nil
		for _, id := range slices.Backward(loaded.Get("data").Array()) { // the newest is the likeliest
			if !q.shown[id.Str].known() {
				threads = append(threads, id.Str)
			}
		}
	}
	for _, id := range threads {
		// A thread that has just been unloaded gives errors, and is not this one.
		thread, _ := d.call(ctx, "thread/read", object{"threadId": id})
		if q.caller == "" {
			// A subagent's server starts with its first call, which names its thread. Asking for it could start it.
			if !SameFile(thread.Get("thread.cwd").Str, q.dir) || thread.Get("thread.parentThreadId").Str != "" {
				continue
			}
			if ours, _ := d.server(ctx, id, serverName); !strings.HasSuffix(ours.Get("serverInfo.version").Str, q.mark) {
				continue
			}
		}
		found := location{conversation: id, passing: thread.Get("thread.ephemeral").Bool() || thread.Get("thread.parentThreadId").Str != ""}
		// Each terminal gives its threads a server of its own, on a port that it listens on.
		terminals, _ := d.server(ctx, id, "codex_tui")
		address, _ := netip.ParseAddrPort(strings.TrimPrefix(terminals.Get("httpOrigin").Str, "http://"))
		pid := listenerAmong(ctx, codexInTerminals(), int(address.Port()))
		if pid == 0 {
			return found, errors.New("its daemon names no terminal for the thread")
		}
		found.terminal = processOf(pid)
		// A model can have its terminal start a task, which runs at once. A person's /new comes between turns.
		for other, terminal := range q.shown {
			if terminal == found.terminal && other != id {
				shown, _ := d.call(ctx, "thread/read", object{"threadId": other})
				found.background = shown.Get("thread.status.type").Str == "active" || thread.Get("thread.status.type").Str == "active"
			}
		}
		return found, nil
	}
	return location{}, nil
}
