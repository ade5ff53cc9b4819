"""A counter on Redis that keeps its promise. docs/any-language.md explains it.

counter-check faults --exec 'python3 careful.py' --promise linearizable --database redis
"""

import json
import socket
import sys
from typing import Any, BinaryIO, cast
from urllib.parse import urlsplit

Message = dict[str, Any]

# Redis runs a script in one step, so no other add can come between the check and the increment.
ADD_CAPPED = """
local value = tonumber(redis.call('GET', KEYS[1]) or 0)
if value + ARGV[1] > tonumber(ARGV[2]) then return 'refused ' .. value end
return 'ok ' .. redis.call('INCRBY', KEYS[1], ARGV[1])
"""


class Redis:
    """As much of a client as this counter needs. It never sends a command twice."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        if parts.scheme != "redis":
            sys.exit("This counter needs --database redis.")
        self.address = (parts.hostname, parts.port or 6379)
        self.stream: BinaryIO | None = None

    def call(self, *words: object) -> str:
        try:
            return self.exchange([str(word).encode() for word in words])
        except OSError:
            # A late reply on this connection would pass for that of the next command.
            self.stream = None
            raise

    def exchange(self, words: list[bytes]) -> str:
        if self.stream is None:
            with socket.create_connection(self.address, timeout=1) as connection:
                self.stream = cast(BinaryIO, connection.makefile("rwb"))
        parts = (b"$%d\r\n%b\r\n" % (len(word), word) for word in words)
        self.stream.write(b"*%d\r\n" % len(words) + b"".join(parts))
        self.stream.flush()
        line = self.stream.readline()
        if line == b"$-1\r\n":
            return ""
        if line.startswith(b"$"):
            line = b"+" + self.stream.readline()
        if line.startswith(b"-") or not line.endswith(b"\r\n"):
            raise ConnectionError(line.decode() or "Redis closed the connection")
        return line[1:-2].decode()


class Counter:
    def __init__(self, opening: Message) -> None:
        self.redis = Redis(opening["database_url"])
        self.prefix: str = opening["prefix"]

    def add(self, key: str, delta: int, cap: int | None) -> Message:
        key = self.prefix + key
        if cap is None:
            return {"status": "ok", "value": int(self.redis.call("INCRBY", key, delta))}
        status, value = self.redis.call("EVAL", ADD_CAPPED, 1, key, delta, cap).split()
        return {"status": status, "value": int(value)}

    def read(self, key: str) -> Message:
        value = self.redis.call("GET", self.prefix + key)
        return {"status": "ok", "value": int(value or 0)}


def serve(kind: type[Counter]) -> None:
    for line in sys.stdin:
        request = json.loads(line)
        answer: Message = {"status": "ok"}
        try:
            if request["op"] == "open":
                counter = kind(request)
            elif request["op"] == "add":
                answer = counter.add(request["key"], request["delta"], request.get("cap"))
            elif request["op"] == "read":
                answer = counter.read(request["key"])
            # Nothing is buffered, so a flush has nothing to do.
        except OSError as error:
            # Redis may or may not have run the command.
            answer = {"status": "unknown", "error": str(error)}
        print(json.dumps({"id": request["id"], **answer}), flush=True)


if __name__ == "__main__":
    serve(Counter)
