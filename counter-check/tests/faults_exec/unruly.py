"""A counter on SQLite that misbehaves in the way that its argument names."""

import json
import os
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any

Message = dict[str, Any]
QUIRK = sys.argv[1]


class Store:
    def __init__(self, url: str) -> None:
        self.database = sqlite3.connect(url.removeprefix("sqlite://"), timeout=15)
        self.database.execute("PRAGMA synchronous = OFF")
        self.database.execute("CREATE TABLE IF NOT EXISTS adds (key TEXT, delta INT)")
        self.unflushed: Counter[str] = Counter()

    def answer(self, request: Message) -> Message:
        if "cap" in request:
            refusal = {"status": "refused", "value": 0}
            return refusal if QUIRK == "stingy" else {"status": "failed"}
        if request["op"] == "add":
            self.unflushed[request["key"]] += request["delta"]
        if request["op"] == "flush" or (QUIRK == "punctual" and self.unflushed):
            with self.database:
                rows = self.unflushed.items()
                self.database.executemany("INSERT INTO adds VALUES (?, ?)", rows)
            self.unflushed.clear()
        if request["op"] == "read":
            query = "SELECT coalesce(sum(delta), 0) FROM adds WHERE key = ?"
            [(value,)] = self.database.execute(query, [request["key"]])
            return {"status": "ok", "value": value}
        return {"status": "ok"}


def misbehave(answer: Message) -> None:
    if QUIRK == "garbage":
        os.write(1, b"\xff\x1b debugging\n")
    elif QUIRK == "twice":
        print(json.dumps(answer))
    elif QUIRK == "unasked":
        answer["id"] = 10**9
    elif QUIRK == "misspelt":
        answer["valeu"] = answer.pop("value")
    elif QUIRK == "no-value":
        del answer["value"]
    elif QUIRK == "refuses":
        answer["status"] = "refused"
    elif QUIRK == "late":
        time.sleep(60)
    elif QUIRK == "floods":
        while True:
            os.write(1, b"x" * 4096)
    elif QUIRK == "dies":
        sys.stderr.write("noise\n" * 100_000)
        sys.exit("last words")


def main() -> None:
    opening = json.loads(input())
    store = Store(opening["database_url"])
    if QUIRK == "spawns":
        sleeper = subprocess.Popen(["sleep", "120"], stdout=subprocess.DEVNULL)
        Path(f"{sleeper.pid}.pid").touch()
    answer: Message = {"id": opening["id"], "status": "ok"}
    print(json.dumps(answer), flush=True)
    for line in sys.stdin:
        request = json.loads(line)
        answer = {"id": request["id"], **store.answer(request)}
        if request["op"] == "read":
            misbehave(answer)
        print(json.dumps(answer), flush=True)
    if QUIRK == "twice-at-the-end":
        print(json.dumps(answer), flush=True)


main()
