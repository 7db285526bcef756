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
    for item in call("inbox/read", waitMs=60_000)["shown"]:
        if "replyTo" not in item and not item["replay"]:
            reply = {"id": item["id"], "text": item["text"].upper(), "key": item["id"]}
            result = call("tools/call", name="mesh_reply", arguments=reply)
            if result["isError"]:
                print(result["text"], file=sys.stderr)
        # Confirm last: if this process dies first, the message comes back.
        call("inbox/ack", ids=[item["id"]])
