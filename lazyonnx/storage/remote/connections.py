"""Sends requests over kept-alive connections, through the proxy that the environment names."""

from __future__ import annotations

import base64
import contextlib
import http.client
import os
import socket
import ssl
import threading
import urllib.request
import weakref
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple
from urllib.parse import SplitResult, quote, unquote, urlsplit

from ...errors import FetchError

TIMEOUT = 30.0
"""The longest wait, in seconds, for a connection or for the next bytes of a reply."""

_PORTS = {"http": 80, "https": 443}
_ALREADY_QUOTED = "%/:=&?~+!$,;'@()*[]"
_SHORT_BODY = 16 << 10


class Host(NamedTuple):
    """Whom a request goes to. Another scheme or port is another host."""

    scheme: str
    name: str
    port: int

    def __str__(self) -> str:
        name = f"[{self.name}]" if ":" in self.name else self.name
        port = "" if self.port == _PORTS[self.scheme] else f":{self.port}"
        return f"{self.scheme}://{name}{port}"


class Url(NamedTuple):
    """An HTTP address. Its text leaves out the query, which may be a signature."""

    host: Host
    path: str
    query: str = ""

    @classmethod
    def parse(cls, text: str) -> Url | None:
        """None for anything but a well-formed HTTP or HTTPS address."""
        try:
            parts = urlsplit(text)
            name = (parts.hostname or "").encode("idna").decode()
            host = Host(parts.scheme, name, parts.port or _PORTS[parts.scheme])
            path, query = (quote(part, _ALREADY_QUOTED) for part in (parts.path, parts.query))
        except (ValueError, KeyError):
            return None
        sound = name and name.isprintable() and " " not in name
        return cls(host, path or "/", query) if sound else None

    @property
    def target(self) -> str:
        return f"{self.path}?{self.query}" if self.query else self.path

    def __repr__(self) -> str:
        return f"{self.host}{self.path}"


def basic_credentials(parts: SplitResult) -> str | None:
    """The value of an authorization header for an address with `user:password@`."""
    if parts.username is None:
        return None
    pair = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
    return "Basic " + base64.b64encode(pair.encode()).decode()


class _Proxy(NamedTuple):
    host: Host
    headers: dict[str, str]


class Connections:
    """The connections of one model, which its threads share."""

    def __init__(self) -> None:
        self.closed = threading.Event()
        self._idle: dict[tuple[int, Host], list[http.client.HTTPConnection]] = {}
        self._in_use: dict[http.client.HTTPConnection, tuple[int, socket.socket]] = {}
        self._proxies: dict[Host, _Proxy | None] = {}
        weakref.finalize(self, _close_all, self._idle)

    @contextlib.contextmanager
    def send(
        self, method: str, url: Url, headers: Mapping[str, str]
    ) -> Iterator[http.client.HTTPResponse]:
        """The reply to one request. Its connection is used again if the body is read through."""
        if url.host not in self._proxies:
            self._proxies[url.host] = _proxy_for(url.host)
        proxy, target = self._proxies[url.host], url.target
        if proxy is not None and url.host.scheme == "http":
            target, headers = f"{url.host}{target}", {**headers, **proxy.headers}
        # A forked child must not talk over its parent's sockets.
        idle = self._idle.setdefault((os.getpid(), url.host), [])
        while True:
            try:
                connection, reused = idle.pop(), True
            except IndexError:
                connection, reused = self._connect(url.host, proxy), False
            try:
                connection.request(method, target, headers=dict(headers))
                self._in_use[connection] = os.getpid(), connection.sock
                if self.closed.is_set():  # too late for `close` to have seen it
                    raise ConnectionAbortedError
                reply = connection.getresponse()
                break
            except BaseException as error:
                self._in_use.pop(connection, None)
                connection.close()
                # A server may close a connection while it is idle, which is no fault.
                stale = reused and isinstance(error, (ConnectionError, ssl.SSLEOFError))
                if not stale or self.closed.is_set():
                    raise
        reusable = False
        try:
            yield reply
            if reply.length is not None and reply.length <= _SHORT_BODY:
                with contextlib.suppress(OSError, http.client.HTTPException):
                    reply.read()
            reusable = reply.isclosed() and not (reply.length or reply.will_close)
        finally:
            del self._in_use[connection]
            reply.close()
            if reusable and not self.closed.is_set():
                idle.append(connection)
            else:
                connection.close()

    def close(self) -> None:
        """Close idle connections, and wake the threads that wait for a reply on the others."""
        self.closed.set()
        for process, used in self._in_use.copy().values():
            if process == os.getpid():
                with contextlib.suppress(OSError):
                    # A TLS socket's own method would drop its state under the reading thread.
                    socket.socket.shutdown(used, socket.SHUT_RDWR)
        _close_all(self._idle)

    def _connect(self, host: Host, proxy: _Proxy | None) -> http.client.HTTPConnection:
        _, name, port = host if proxy is None else proxy.host
        if host.scheme == "http":
            return http.client.HTTPConnection(name, port, timeout=TIMEOUT)
        connection = http.client.HTTPSConnection(name, port, timeout=TIMEOUT, context=self._tls)
        if proxy is not None:
            connection.set_tunnel(host.name, host.port, proxy.headers)
        return connection

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        # OpenSSL itself reads SSL_CERT_FILE and SSL_CERT_DIR.
        bundle = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
        try:
            if bundle and os.path.isdir(bundle):
                return ssl.create_default_context(capath=bundle)
            return ssl.create_default_context(cafile=bundle or None)
        except OSError as error:
            reason = f"cannot load the certificates in {bundle}: {error.strerror}"
            raise FetchError(reason) from None


def _close_all(idle: Mapping[tuple[int, Host], list[http.client.HTTPConnection]]) -> None:
    for connections in list(idle.values()):
        with contextlib.suppress(IndexError):
            while True:
                connections.pop().close()


def _proxy_for(host: Host) -> _Proxy | None:
    proxies = urllib.request.getproxies()
    address = proxies.get(host.scheme) or proxies.get("all")
    if not address or urllib.request.proxy_bypass(f"{host.name}:{host.port}"):
        return None
    address = address if "://" in address else f"http://{address}"
    url = Url.parse(address)
    if url is None or url.host.scheme != "http":
        raise FetchError(f"the proxy that is set for {host} is not an http:// address")
    credentials = basic_credentials(urlsplit(address))
    return _Proxy(url.host, {"Proxy-Authorization": credentials} if credentials else {})
