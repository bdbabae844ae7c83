"""The tests' web server, in a process of its own so that it takes no time from the client's.

`python -m bench.served DELAY FILE...` prints its URL. `/counts` gives the requests and bytes
served since it was last asked. Requests that end with `?slow` share a link of 2 Gbit/s.
"""

import json
import sys
import threading
import time
from pathlib import Path

from tests.server import Handler, Server

LINK = 250e6
STEP = 1 << 20


class Linked(Handler):
    lock, free_at = threading.Lock(), 0.0

    def send_file(self, file, start, end):
        if not self.path.endswith("?slow"):
            return super().send_file(file, start, end)
        for at in range(start, end, STEP):
            count = min(STEP, end - at)
            with self.lock:
                # A sleep that overruns must not slow the link, so it may catch up a little.
                due = Linked.free_at = max(Linked.free_at, time.monotonic() - 0.02) + count / LINK
            time.sleep(max(0, due - time.monotonic()))
            super().send_file(file, at, at + count)
        return None


def counts(handler):
    if handler.path != "/counts":
        return False
    server = handler.server
    body = json.dumps([len(server.requests) - 1, server.bytes_sent()]).encode()
    server.requests.clear()
    server.sent.clear()
    return handler.answer(200, body=body)


if __name__ == "__main__":
    delay, *paths = sys.argv[1:]
    with Server({f"/{Path(p).name}": Path(p) for p in paths}, delay=float(delay)) as server:
        server.intercept, server.RequestHandlerClass = counts, Linked
        print(server.url, flush=True)
        sys.stdin.read()
