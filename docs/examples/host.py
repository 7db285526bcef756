"""An agent that answers every message: python3 host.py SOCKET"""

import json
import socket
import sys
from typing import Any

conn = socket.socket(socket.AF_UNIX)
conn.connect(sys.argv[1])
lines = conn.makefile("rw", encoding="utf-8")


def call(method: str, **params: Any) -> Any:
    request = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    print(json.dumps(request), file=lines, flush=True)
    answer = json.loads(lines.readline() or sys.exit("the sidecar has ended"))
    if "error" in answer:
        sys.exit(answer["error"]["message"])
    return answer["result"]


while True:
    # At the largest budget, only a text of over 200,000 lines comes in parts.
    for item in call("inbox/read", waitMs=60_000, budget=4 << 20, limit=1)["shown"]:
        if "replyTo" not in item and not item["replay"]:
            reply = {"id": item["id"], "text": item["text"].upper(), "key": item["id"]}
            if (sent := call("tools/call", name="mesh_reply", arguments=reply))["isError"]:
                print(sent["text"], file=sys.stderr)
        # Confirm last: if this process dies first, the message comes back.
        call("inbox/ack", ids=[item["id"]])
