"""Reads ranges of a file on a web server, and makes sure that all are of one version of it."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator
from http.client import HTTPResponse, IncompleteRead

from ...errors import DownloadWarning, warn
from ..decompress import limited
from ..forks import ProcessLock
from ..maps import PIECE, Bytes, Region, pieces
from ..tempfiles import Scratches
from .requester import FAULTS, Requester

PROBE = 64
"""A first request for so few bytes is only for the file's size, and starts no download."""

_PARALLEL = 16
_CONTENT_RANGE = re.compile(r"bytes (\d{1,19})-(\d{1,19})/(\d{1,19})")


class WebFile:
    """A file on a server. Making one asks for its `first` bytes, and keeps them as `head`."""

    def __init__(self, requester: Requester, scratches: Scratches, first: int) -> None:
        self.name, self.parallel = requester.name, _PARALLEL
        self.size, self.fetched, self.head = -1, 0, b""
        self.version: tuple[str, str] = ("", "")
        """The name and value of the header that tells one content from another."""
        self.whole: Region | None = None
        """All of the file, if the server does not serve ranges."""
        self._requester, self._scratches = requester, scratches
        self._ranges_ignored = False
        self._counting, self._downloading = ProcessLock(), ProcessLock()
        self.head = b"".join(map(bytes, self._read(0, first)))
        if self.size < 0 or (self._ranges_ignored and first > PROBE):
            self.download()  # the first try was cut off
        self._requester.reached = True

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
            return self.whole or self._requester.request({}, keep)

    def require_unchanged(self) -> None:
        """Ask for one byte, to see that the server still has this version."""

        def check(reply: HTTPResponse) -> None:
            if reply.status == 206:
                next(self._read_body(reply, self._check_range(reply, 0, 1)))
            else:
                self._check_whole(reply)

        self._requester.request(self._range_headers(0, 1), check)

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
                with self._requester.reply(self._range_headers(at, end)) as reply:
                    if reply.status != 206:
                        yield from self._take_whole_reply(reply, at, end)
                        return
                    stop = self._check_range(reply, at, end)
                    end = min(end, self.size)
                    for chunk in self._read_body(reply, stop - at):
                        at, failures = at + len(chunk), 0
                        yield chunk
            except FAULTS as error:
                self._requester.pause(error, failures)
                failures += 1

    def _take_whole_reply(self, reply: HTTPResponse, at: int, asked: int) -> Iterator[Bytes]:
        """Deal with a reply that holds the whole file."""
        first = not self._requester.reached
        self._check_whole(reply)
        if first and at == 0 and 0 <= self.size <= asked:
            yield b"".join(map(bytes, self._read_body(reply, self.size)))
            return
        self._ranges_ignored = True
        if self.size < 0 or (first and asked > PROBE):
            self._keep_whole(reply)

    def _keep_whole(self, reply: HTTPResponse) -> Region:
        reason = "the server ignores range requests, so the whole file is downloaded"
        warn(f"{self.name}: {reason}", DownloadWarning)
        size = None if self.size < 0 else self.size
        chunks = limited(self._read_body(reply, size), size, self.name)
        self.whole = whole = self._scratches.spool(chunks, size)
        self.size = whole.size
        return whole

    def _read_body(self, reply: HTTPResponse, size: int | None) -> Iterator[memoryview]:
        buffer = memoryview(bytearray(PIECE if size is None else min(size, PIECE)))
        while size != 0:
            count = reply.readinto(buffer[:size])
            self._requester.require_open()
            if not count:
                if size is None:
                    return
                raise IncompleteRead(b"")
            with self._counting:
                self.fetched += count
            size = size and size - count
            yield buffer[:count]

    def _check_range(self, reply: HTTPResponse, start: int, end: int) -> int:
        """Refuse a partial reply that is not the range asked for, or its start. Returns its end.

        A server may send less than was asked for (RFC 9110, 15.3.7).
        """
        found = _CONTENT_RANGE.fullmatch(reply.headers.get("Content-Range", "").strip())
        if found is None:
            raise self._requester.error(
                "the server does not say which range it sends, or of how many bytes"
            )
        first, last, size = map(int, found.groups())
        self._check_version(reply, size)
        end = min(end, size)
        if not start == first <= last < end or reply.length not in (None, last + 1 - first):
            sent = f"{first}-{last}" + ("" if reply.length is None else f", {reply.length} in all")
            raise self._requester.error(
                f"asked for bytes {start}-{end - 1}, the server sends {sent}"
            )
        return last + 1

    def _check_whole(self, reply: HTTPResponse) -> None:
        if reply.status == 206:
            raise self._requester.error("asked for the whole file, the server sends a range")
        # No range of an empty file can be served.
        self._check_version(reply, 0 if reply.status == 416 else reply.length)

    def _check_version(self, reply: HTTPResponse, size: int | None) -> None:
        headers = reply.headers
        # A store such as S3 sends back whatever label a file was uploaded with.
        labels = set(re.findall(r"[^\s,]+", headers.get("Content-Encoding", "").lower()))
        harmless = {"identity", "aws-chunked"}
        if self.name.lower().endswith((".gz", ".tgz")):
            harmless |= {"gzip", "x-gzip"}
        if labels - harmless:
            raise self._requester.error(
                "the server sends the file compressed, although asked not to"
            )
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
            raise self._requester.error("the file has changed on the server since it was opened")
