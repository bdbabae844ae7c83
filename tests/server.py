"""A web server on 127.0.0.1 that can delay, drop, redirect and change files."""

import http.server
import os
import re
import socket
import threading
import time
import zlib
from typing import NamedTuple
from urllib.parse import unquote, urlsplit


class Request(NamedTuple):
    target: str
    headers: dict
    method: str

    @property
    def path(self):
        return unquote(urlsplit(self.target).path)


class Server(http.server.ThreadingHTTPServer):
    """Serves `files`, which maps a path such as "/m.onnx" to bytes or to a file's Path.

    `intercept(handler)` may answer a request itself, and then returns True.
    """

    request_queue_size = 64

    def __init__(self, files=None, *, delay=0, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls is not None:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.files, self.delay = dict(files or {}), delay
        self.ranges, self.etags, self.intercept = True, True, None
        self.requests, self.sent, self.clients = [], [], []
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def bytes_sent(self, path=None):
        return sum(end - start for name, start, end in self.sent if path in (None, name))

    def hang_up(self):
        """Close every connection, as a server does with idle ones."""
        for client in self.clients:
            try:
                client.shutdown(socket.SHUT_RDWR)
            except OSError:
                continue

    def handle_error(self, request, client_address):
        """A client may hang up whenever it likes."""

    def __exit__(self, *exception):
        self.shutdown()
        self.hang_up()
        self.server_close()


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def setup(self):
        super().setup()
        self.server.clients.append(self.connection)

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        self.asked = Request(self.path, dict(self.headers), self.command)
        self.server.requests.append(self.asked)
        time.sleep(self.server.delay)
        if not (self.server.intercept and self.server.intercept(self)):
            self.serve(self.asked.path)

    do_CONNECT = do_HEAD = do_GET

    def answer(self, status, headers=(), body=b""):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **dict(headers)}.items():
            if value is not None:
                self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
        return True

    def serve(self, path, headers=(), *, drop_after=None, shift=0):
        """Send a file, or the range of it that was asked for, moved by `shift`."""
        content = self.server.files.get(path)
        if content is None:
            return self.answer(404)
        in_memory = isinstance(content, bytes)
        size = len(content) if in_memory else os.path.getsize(content)
        etag = f'"{zlib.crc32(content) if in_memory else os.stat(content).st_mtime_ns}"'
        headers = {"ETag": etag if self.server.etags else None, **dict(headers)}
        status, start, end = 200, 0, size
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if asked and self.server.ranges and self.headers.get("If-Range", etag) == etag:
            status, start, end = 206, int(asked[1]) + shift, min(size, int(asked[2]) + 1 + shift)
            if start >= size:
                return self.answer(416, {"Content-Range": f"bytes */{size}"})
            headers = {"Content-Range": f"bytes {start}-{end - 1}/{size}", **headers}
        length = end - start
        if self.command == "HEAD":
            return self.answer(status, {"Content-Length": length, **headers})
        if drop_after is not None:
            end, self.close_connection = min(end, start + drop_after), True
        self.server.sent.append((path, start, end))
        self.answer(status, {"Content-Length": length, **headers})
        if in_memory:
            self.wfile.write(memoryview(content)[start:end])
        elif start < end:
            with open(content, "rb") as file:
                self.send_file(file, start, end)
        return True

    def send_file(self, file, start, end):
        self.connection.sendfile(file, start, end - start)
