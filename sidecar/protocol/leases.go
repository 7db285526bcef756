package protocol

import (
	"bytes"

	"github.com/tidwall/gjson"
)

// Waits reports whether a call may wait for mail.
func Waits(method string, params []byte) bool {
	switch method {
	case InboxRead:
		return gjson.GetBytes(params, "waitMs").Float() > 0
	case ToolsCall:
		// The search spares most sends a parse of their text.
		return bytes.Contains(params, []byte("waitSeconds")) && gjson.GetBytes(params, "arguments.waitSeconds").Float() > 0
	}
	return method == HostWait
}

// Leases reports whether a call leases the messages that it shows.
func Leases(method string, params []byte) bool {
	switch method {
	case InboxRead:
		return !gjson.GetBytes(params, "peek").Bool()
	case ToolsCall:
		if gjson.GetBytes(params, "name").Str == "mesh_inbox" {
			return !gjson.GetBytes(params, "arguments.peek").Bool()
		}
		return Waits(method, params)
	}
	return false
}

// Leased returns the ids that a call leased, given its result.
func Leased(method string, params, result []byte) (ids []string) {
	if !Leases(method, params) {
		return nil
	}
	path := "shown.#.id"
	if method == ToolsCall {
		path = "data." + path
	}
	for _, id := range gjson.GetBytes(result, path).Array() {
		ids = append(ids, id.Str)
	}
	return ids
}
