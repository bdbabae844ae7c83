"""Reads ranges of a file on a web server, and makes sure that all are of one version of it.

No message here quotes a header, a query or a reply's body, since any of them may hold a secret.
"""

from __future__ import annotations

import contextlib
import re
import socket
import ssl
import time
import warnings
from collections.abc import Callable, Generator, Iterator
from email.utils import parsedate_to_datetime
from http.client import HTTPException, HTTPResponse, IncompleteRead
from typing import NamedTuple, TypeVar
from urllib.parse import urljoin

from ...errors import DownloadWarning, FetchError, ForbiddenError
from ..decompress import limited
from ..forks import ProcessLock
from ..maps import PIECE, Bytes, Region, pieces
from ..tempfiles import Scratches
from .connections import Connections, Url
from .sites import Site

T = TypeVar("T")

PAUSES = (0.25, 0.5, 1.0, 2.0)
"""The seconds before each new try, unless the server says how long to wait."""

PROBE = 64
"""A first request for so few bytes is only for the file's size, and starts no download."""

_LONGEST_PAUSE = 60
_MOST_REDIRECTS = 10
_PARALLEL = 16
_CONTENT_RANGE = re.compile(r"bytes (\d{1,19})-(\d{1,19})/(\d{1,19})")


class _Route(NamedTuple):
    url: Url
    trusted: bool
    """Whether every step so far was on the user's site, so that credentials may be sent."""


class WebFile:
    """A file on `site`. Making one asks for its `first` bytes, and keeps them as `head`."""

    def __init__(
        self, site: Site, url: Url, connections: Connections, scratches: Scratches, first: int
    ) -> None:
        self.name, self.parallel = str(url), _PARALLEL
        self.size, self.fetched, self.head = -1, 0, b""
        self.version: tuple[str, str] = ("", "")
        """The name and value of the header that tells one content from another."""
        self.whole: Region | None = None
        """All of the file, if the server does not serve ranges."""
        self._site, self._url, self._connections = site, url, connections
        self._scratches = scratches
        self._redirected: _Route | None = None
        self._ranges_ignored = self._opened = False
        self._counting, self._downloading = ProcessLock(), ProcessLock()
        self.head = b"".join(map(bytes, self._read(0, first)))
        if self.size < 0 or (self._ranges_ignored and first > PROBE):
            self.download()  # the first try was cut off
        self._opened = True

    def read(self, start: int, end: int) -> Generator[Bytes, None, None]:
        for chunk in self._read(start, end):
            start += len(chunk)
            yield chunk
        if start < end:
            yield from pieces(self.download().buffer, start, end)

    def download(self) -> Region:
        """The whole file, in one request."""

        def keep(reply: HTTPResponse) -> Region:
            self._check_whole(reply)
            return self._keep_whole(reply)

        with self._downloading:
            return self.whole or self._request({}, keep)

    def require_unchanged(self) -> None:
        """Ask for one byte, to see that the server still has this version."""

        def check(reply: HTTPResponse) -> None:
            if reply.status == 206:
                next(self._body(reply, self._check_range(reply, 0, 1)))
            else:
                self._check_whole(reply)

        self._request(self._range_headers(0, 1), check)

    def _request(self, headers: dict[str, str], take: Callable[[HTTPResponse], T]) -> T:
        """What `take` makes of a reply. After a passing fault, the request starts again."""
        failures = 0
        while True:
            try:
                with self._reply(headers) as reply:
                    return take(reply)
            except FAULTS as error:
                self._pause(error, failures)
                failures += 1

    def _range_headers(self, start: int, end: int) -> dict[str, str]:
        headers = {"Range": f"bytes={start}-{end - 1}"}
        return {**headers, "If-Range": self.version[1]} if self._has_strong_etag() else headers

    def _has_strong_etag(self) -> bool:
        return self.version[0] == "ETag" and not self.version[1].startswith("W/")

    def _read(self, at: int, end: int) -> Iterator[Bytes]:
        """A range, resumed where a connection drops. It stops short if ranges are ignored."""
        failures = 0
        while at < end and not self._ranges_ignored:
            try:
                with self._reply(self._range_headers(at, end)) as reply:
                    if reply.status != 206:
                        yield from self._without_range(reply, at, end)
                        return
                    end = self._check_range(reply, at, end)
                    for chunk in self._body(reply, end - at):
                        at, failures = at + len(chunk), 0
                        yield chunk
            except FAULTS as error:
                self._pause(error, failures)
                failures += 1

    def _without_range(self, reply: HTTPResponse, at: int, asked: int) -> Iterator[Bytes]:
        """Deal with a reply that holds the whole file."""
        first = not self._opened
        self._check_whole(reply)
        if first and at == 0 and 0 <= self.size <= asked:
            yield b"".join(map(bytes, self._body(reply, self.size)))
            return
        self._ranges_ignored = True
        if self.size < 0 or (first and asked > PROBE):
            self._keep_whole(reply)

    def _keep_whole(self, reply: HTTPResponse) -> Region:
        reason = "the server ignores range requests, so the whole file is downloaded"
        warnings.warn(f"{self.name}: {reason}", DownloadWarning, stacklevel=2)
        size = None if self.size < 0 else self.size
        chunks = limited(self._body(reply, size), size, self.name)
        self.whole = whole = self._scratches.spool(chunks, size)
        self.size = whole.size
        return whole

    def _body(self, reply: HTTPResponse, size: int | None) -> Iterator[memoryview]:
        buffer = memoryview(bytearray(PIECE if size is None else min(size, PIECE)))
        while size != 0:
            count = reply.readinto(buffer[:size])
            self._require_open()
            if not count:
                if size is None:
                    return
                raise IncompleteRead(b"")
            with self._counting:
                self.fetched += count
            size = size and size - count
            yield buffer[:count]

    @contextlib.contextmanager
    def _reply(self, headers: dict[str, str]) -> Iterator[HTTPResponse]:
        """The reply that holds the file, at the end of any redirects."""
        remembered = self._redirected
        start = _Route(self._site.pinned(self._url), True)
        route = remembered or start
        for _ in range(_MOST_REDIRECTS + 2):
            self._require_open()
            sent = {"User-Agent": "lazyonnx", **(self._site.headers if route.trusted else {})}
            sent |= {"Accept-Encoding": "identity", **headers}
            with self._connections.get(route.url, sent) as reply:
                if route.trusted:
                    self._site.notice(reply.headers)
                if reply.status in (408, 429) or reply.status >= 500:
                    raise Busy(reply.status, retry_after(reply))
                if reply.status in (200, 206, 416) and not is_page(reply):
                    self._redirected = None if route is start else route
                    yield reply
                    return
                if route is remembered:  # it has expired
                    route = start
                elif reply.status in (301, 302, 303, 307, 308):
                    route = self._follow(route, reply)
                else:
                    raise self._refusal(route, reply)
        raise self._error("the server redirects in a circle")

    def _follow(self, route: _Route, reply: HTTPResponse) -> _Route:
        url, location = None, reply.headers["Location"]
        with contextlib.suppress(ValueError):
            url = Url.parse(urljoin(str(route.url), location)) if location else None
        if url is None:
            raise self._error("the server redirects to something that is not an HTTP address")
        return _Route(url, route.trusted and url.host == self._site.host)

    def _refusal(self, route: _Route, reply: HTTPResponse) -> FetchError:
        status = reply.status
        if status in (200, 206):
            reason = "the server sends a web page, such as a login page, in place of the file"
            if "/blob/" in self._url.path:
                reason += "; for the file itself, replace /blob/ with /raw/ or /resolve/"
            return self._error(reason)
        if route.trusted:
            reason = self._site.refusal(status, reply.headers, self._url)
        else:
            reason = f"it redirects to {route.url.host}, which refuses the request"
        return REFUSALS.get(status, FetchError)(f"{self.name}: {reason} (HTTP {status})")

    def _check_range(self, reply: HTTPResponse, start: int, end: int) -> int:
        """Refuse a partial reply that is not the range asked for. Returns where it ends."""
        found = _CONTENT_RANGE.fullmatch(reply.headers.get("Content-Range", "").strip())
        if found is None:
            raise self._error("the server does not say which range it sends, or of how many bytes")
        first, last, size = map(int, found.groups())
        self._check_version(reply, size)
        end = min(end, size)
        if (first, last + 1) != (start, end) or reply.length not in (None, end - start):
            sent = f"{first}-{last}" + ("" if reply.length is None else f", {reply.length} in all")
            raise self._error(f"asked for bytes {start}-{end - 1}, the server sends {sent}")
        return end

    def _check_whole(self, reply: HTTPResponse) -> None:
        if reply.status == 206:
            raise self._error("asked for the whole file, the server sends a range")
        # No range of an empty file can be served.
        self._check_version(reply, 0 if reply.status == 416 else reply.length)

    def _check_version(self, reply: HTTPResponse, size: int | None) -> None:
        headers = reply.headers
        if headers.get("Content-Encoding", "identity").lower() != "identity":
            raise self._error("the server sends the file compressed, although asked not to")
        if self.size < 0:
            named = ((name, headers[name]) for name in ("ETag", "Last-Modified") if name in headers)
            self.version = next(named, self.version)
            self.size = -1 if size is None else size
            return
        name, value = self.version
        # Under If-Range, a partial reply vouches for the version by itself.
        vouched = reply.status == 206 and self._has_strong_etag()
        found = headers.get(name, value if vouched else "")
        if size not in (None, self.size) or found.removeprefix("W/") != value.removeprefix("W/"):
            raise self._error("the file has changed on the server since it was opened")

    def _pause(self, error: Exception, failures: int) -> None:
        """Wait before another try, or raise if that would not help."""
        if isinstance(error, FetchError):
            raise error
        self._require_open()
        self._redirected = None
        reason, permanent = describe(error, reached=self._opened)
        if permanent:
            raise self._error(reason) from None
        if failures >= len(PAUSES):
            raise self._error(f"{reason}; gave up after {failures + 1} tries") from None
        seconds = error.seconds if isinstance(error, Busy) else None
        if seconds is not None and seconds > _LONGEST_PAUSE:
            raise self._error(f"{reason}, and says to try again in {seconds:.0f} s") from None
        self._connections.closed.wait(max(seconds or 0, PAUSES[failures]))

    def _require_open(self) -> None:
        if self._connections.closed.is_set():
            raise ValueError(f"{self.name} is closed") from None

    def _error(self, reason: str) -> FetchError:
        return FetchError(f"{self.name}: {reason}")


# What can go wrong with a request, in words that quote nothing which may hold a secret.


class MissingFileError(FetchError):
    """The server has no such file."""


REFUSALS: dict[int, type[FetchError]] = {
    401: ForbiddenError,
    403: ForbiddenError,
    404: MissingFileError,
    410: MissingFileError,
}


class Busy(Exception):
    """A reply that says to try again."""

    def __init__(self, status: int, seconds: float | None) -> None:
        super().__init__(f"the server answers HTTP {status}")
        self.seconds = seconds


FAULTS = (OSError, HTTPException, Busy)


def describe(error: Exception, *, reached: bool) -> tuple[str, bool]:
    """What went wrong, and whether it will again. A server that was `reached` may be restarting."""
    if isinstance(error, Busy):
        return str(error), False
    if isinstance(error, ssl.SSLCertVerificationError):
        advice = "to trust a private authority, set SSL_CERT_FILE"
        return f"the server's certificate is refused: {error.verify_message}; {advice}", True
    if isinstance(error, TimeoutError):
        return "the server does not answer in time", False
    if isinstance(error, (ConnectionRefusedError, socket.gaierror)):
        return f"cannot connect to the server or its proxy: {error.strerror}", not reached
    if isinstance(error, ssl.SSLError) and not isinstance(error, ssl.SSLEOFError):
        return f"TLS fails: {error.reason}", False
    if tunnel := re.match(r"Tunnel connection failed: (\d+)", str(error)):
        return f"the proxy refuses the connection (HTTP {tunnel[1]})", int(tunnel[1]) < 500
    cause = error.strerror if isinstance(error, OSError) else None
    return f"the connection was lost{f': {cause}' if cause else ''}", False


def is_page(reply: HTTPResponse) -> bool:
    """Whether a reply is HTML, by its start as well as its type, which servers often get wrong."""
    whole = reply.status == 200 or reply.headers.get("Content-Range", "").startswith("bytes 0-")
    if not whole or reply.headers.get_content_type() != "text/html":
        return False
    try:
        return re.match(rb"(\xef\xbb\xbf)?\s*<", reply.peek(64)) is not None
    except OverflowError:
        raise HTTPException("a chunk has an impossible size") from None


def retry_after(reply: HTTPResponse) -> float | None:
    text = reply.headers.get("Retry-After", "").strip()
    try:
        if text.isdecimal():
            return float(text)
        return parsedate_to_datetime(text).timestamp() - time.time()
    except (ValueError, OverflowError):
        return None
