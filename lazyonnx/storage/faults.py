"""What can go wrong with a request, in words that quote nothing which may hold a secret."""

from __future__ import annotations

import re
import socket
import ssl
import time
from email.utils import parsedate_to_datetime
from http.client import HTTPException, HTTPResponse

from ..errors import FetchError, ForbiddenError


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
