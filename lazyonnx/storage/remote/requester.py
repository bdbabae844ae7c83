"""Gets a reply for one URL: follows redirects, tries again after a fault, and names a refusal.

No message here quotes a header, a query or a reply's body, since any of them may hold a secret.
"""

from __future__ import annotations

import contextlib
import os
import re
import socket
import ssl
import sys
import time
from collections.abc import Callable, Iterator
from email.utils import parsedate_to_datetime
from http.client import HTTPException, HTTPResponse
from typing import TYPE_CHECKING, NamedTuple, TypeVar
from urllib.parse import urljoin

from ...errors import DownloadWarning, FetchError, ForbiddenError, warn
from ..paths import first_names
from .connections import Connections, Url

if TYPE_CHECKING:
    from .sites import Site

T = TypeVar("T")

PAUSES = (0.25, 0.5, 1.0, 2.0)
"""The seconds before each new try, unless the server says how long to wait."""

_LONGEST_PAUSE = 300  # the hub counts requests in windows of five minutes
_LONGEST_SILENT_PAUSE = 10
_MOST_REDIRECTS = 10
_REDIRECTS = (301, 302, 303, 307, 308)


class MissingFileError(FetchError):
    """The server has no such file."""


_REFUSALS: dict[int, type[FetchError]] = {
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


class _Route(NamedTuple):
    url: Url
    trusted: bool
    """Whether every step so far was on the user's site, so that credentials may be sent."""


class Requester:
    """Sends the requests for one `url` on `site`. Threads share it."""

    def __init__(self, site: Site, url: Url, connections: Connections) -> None:
        self.name = str(url)
        self.reached = False
        """Whether the server has answered. A refused connection may then be a restart."""
        self._site, self._url, self._connections = site, url, connections
        self._remembered: _Route | None = None

    def request(self, headers: dict[str, str], take: Callable[[HTTPResponse], T]) -> T:
        """What `take` makes of a reply. After a passing fault, the request starts again."""

        def attempt() -> T:
            with self.reply(headers) as reply:
                return take(reply)

        return self._retry(attempt)

    def resolve(self) -> None:
        """Ask the site where the file is, and fetch none of it."""
        self._remembered = self._retry(self._first_route)

    @contextlib.contextmanager
    def reply(self, headers: dict[str, str]) -> Iterator[HTTPResponse]:
        """The reply that holds the file, at the end of any redirects. It may raise `FAULTS`."""
        remembered = self._remembered
        route = remembered or self._first_route()
        for _ in range(_MOST_REDIRECTS + 2):
            with self._send("GET", route, headers) as reply:
                if reply.status in (200, 206, 416) and not _is_page(reply):
                    self._remembered = route
                    yield reply
                    return
                if route is not remembered or route.url == self._url:
                    route = self._follow(route, reply)
                    continue
            route = self._first_route()  # the remembered one has expired
        raise self.error("the server redirects in a circle")

    def pause(self, error: Exception, failures: int) -> None:
        """Wait before another try, or raise if that would not help."""
        if isinstance(error, FetchError):
            raise error
        self.require_open()
        self._remembered = None
        reason, permanent = _describe_fault(error, reached=self.reached)
        if permanent:
            raise self.error(reason) from None
        if failures >= len(PAUSES):
            raise self.error(f"{reason}; gave up after {failures + 1} tries") from None
        seconds = (error.seconds if isinstance(error, Busy) else None) or 0
        if seconds > _LONGEST_PAUSE:
            raise self.error(f"{reason}, and says to try again in {seconds:.0f} s") from None
        if seconds > _LONGEST_SILENT_PAUSE:
            notice = f"{self.name}: {reason}; waiting {seconds:.0f} s, as it asks"
            warn(notice, DownloadWarning)
        self._connections.closed.wait(max(seconds, PAUSES[failures]))

    def require_open(self) -> None:
        if self._connections.closed.is_set():
            raise ValueError(f"{self.name} is closed") from None

    def error(self, reason: str) -> FetchError:
        return FetchError(f"{self.name}: {reason}")

    def _retry(self, attempt: Callable[[], T]) -> T:
        failures = 0
        while True:
            try:
                return attempt()
            except FAULTS as error:
                self.pause(error, failures)
                failures += 1

    def _first_route(self) -> _Route:
        """Where a GET starts.

        The hub signs a redirect for the range that was asked for, and counts each request against
        a limit. So it is asked once, with no range, and its redirect then serves them all.
        """
        route = _Route(self._site.pin(self._url), True)
        if not self._site.signs_redirects(self._url):
            return route
        for _ in range(_MOST_REDIRECTS + 1):
            with self._send("HEAD", route, {}) as reply:
                if reply.status == 200:
                    return route._replace(url=self._site.pin(route.url))
                route = self._follow(route, reply)
            if not route.trusted:
                return route
        raise self.error("the server redirects in a circle")

    @contextlib.contextmanager
    def _send(self, method: str, route: _Route, headers: dict[str, str]) -> Iterator[HTTPResponse]:
        self.require_open()
        sent = {"User-Agent": "lazyonnx", **(self._site.headers if route.trusted else {})}
        sent |= {"Accept-Encoding": "identity", **headers}
        with self._connections.send(method, route.url, sent) as reply:
            if route.trusted:
                self._site.notice(reply.headers)
            if reply.status in (408, 429) or reply.status >= 500:
                raise Busy(reply.status, _seconds_to_wait(reply))
            yield reply

    def _follow(self, route: _Route, reply: HTTPResponse) -> _Route:
        """The route that a redirect leads to. Any other reply is a refusal."""
        if reply.status not in _REDIRECTS:
            raise self._refusal(route, reply)
        url, location = None, reply.headers["Location"]
        with contextlib.suppress(ValueError):
            url = Url.parse(urljoin(str(route.url), location)) if location else None
        if url is None:
            raise self.error("the server redirects to something that is not an HTTP address")
        return _Route(url, route.trusted and url.host == self._site.host)

    def _refusal(self, route: _Route, reply: HTTPResponse) -> FetchError:
        status = reply.status
        if status in (200, 206):
            reason = "the server sends a web page, such as a login page, in place of the file"
            if "/blob/" in self._url.path:
                reason += "; for the file itself, replace /blob/ with /raw/ or /resolve/"
            return self.error(reason)
        if route.trusted:
            reason = self._site.explain_refusal(status, reply.headers, self._url)
        else:
            reason = f"it redirects to {route.url.host}, which refuses the request"
        return _REFUSALS.get(status, FetchError)(f"{self.name}: {reason} (HTTP {status})")


def _describe_fault(error: Exception, *, reached: bool) -> tuple[str, bool]:
    """What went wrong, and whether it will again. A server that was `reached` may be restarting."""
    if isinstance(error, Busy):
        return str(error), False
    if isinstance(error, ssl.SSLCertVerificationError):
        advice = _advise_on_certificates()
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


def _advise_on_certificates() -> str:
    # Windows has a store of its own. The Python of python.org for macOS comes with no roots.
    paths = ssl.get_default_verify_paths()
    has_roots = paths.cafile or (paths.capath and first_names(paths.capath))
    bundle = os.environ.get("REQUESTS_CA_BUNDLE") or os.environ.get("CURL_CA_BUNDLE")
    if has_roots or bundle or sys.platform == "win32":
        return "to trust a private authority, set SSL_CERT_FILE"
    if sys.platform == "darwin":
        remedy = "run 'Install Certificates.command' in its folder under /Applications"
    else:
        remedy = "install the system's ca-certificates package"
    return f"this Python has no root certificates: {remedy}, or set SSL_CERT_FILE"


def _is_page(reply: HTTPResponse) -> bool:
    """Whether a reply is HTML, by its start as well as its type, which servers often get wrong."""
    whole = reply.status == 200 or reply.headers.get("Content-Range", "").startswith("bytes 0-")
    if not whole or reply.headers.get_content_type() != "text/html":
        return False
    try:
        return re.match(rb"(\xef\xbb\xbf)?\s*<", reply.peek(64)) is not None
    except OverflowError:
        raise HTTPException("a chunk has an impossible size") from None


def _seconds_to_wait(reply: HTTPResponse) -> float | None:
    """What a busy server asks for: by a limit with no requests remaining, or by Retry-After."""
    if spent := re.search(
        r";\s*r\s*=\s*0\s*;\s*t\s*=\s*([0-9]+)", reply.headers.get("RateLimit", "")
    ):
        return float(spent[1])
    text = reply.headers.get("Retry-After", "").strip()
    try:
        if text.isdecimal():
            return float(text)
        return parsedate_to_datetime(text).timestamp() - time.time()
    except (ValueError, OverflowError):
        return None
