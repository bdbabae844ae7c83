"""Finds the bytes of a model that is not a plain file, and the data files that go with it.

An address is a path, a URL or `-`, and then perhaps `::` and the path of a member. What a file is
packed with is told by how it begins, not by its name.
"""

from __future__ import annotations

import errno
import os
import posixpath
import re
import sys
from collections.abc import Callable, Mapping
from typing import IO, TYPE_CHECKING, Any

from ..errors import FormatError
from ..progress import Progress
from .atomic import StrPath
from .external import DataDir, DataFolder
from .mapped import Region, map_descriptor, open_regular
from .packings import HEAD, packing_of
from .session import Session
from .siblings import Siblings
from .unpacking import decompressed, limited

if TYPE_CHECKING:
    from .archives import Archive
    from .sites import Site

_SCHEME = re.compile(r"([A-Za-z][\w+.-]+)://")
_WEB_SCHEMES = ("http", "https", "hf")
_MOST_PACKINGS = 3  # as in bundle.tar.gz::model.onnx.gz


class Place:
    """One model's `region` and `data`, and the `session` that they need.

    `suffix` is that of the member to take from an archive, if none is named.
    """

    def __init__(
        self,
        where: StrPath | IO[bytes],
        data_dir: DataDir | None,
        headers: Mapping[str, str],
        progress: Progress | None,
        suffix: str,
    ) -> None:
        self.session = Session(progress)
        self.name = ""
        """What messages call the model. It holds no password and no query."""
        self.address: str | None = None
        """How another process can find the same bytes, if it can. It holds no secret either."""
        self.version: object = None
        self.container: str | None = None
        """The local file that the model is packed in."""
        self.data: DataFolder | Siblings | None = None
        self.data_address: str | None = None
        self.descriptor: int | None = None
        """Of a local file. Whoever makes a source of this place closes it."""
        self._headers, self.suffix = headers, suffix
        self._site: Site | None = None
        self._local_file: str | None = None
        try:
            if isinstance(where, (str, bytes, os.PathLike)):
                outer, member = _split(where)
                region = self._open_address(outer, typed=isinstance(where, str))
            else:
                self.name, member = f"<{type(where).__name__}>", None
                region = self.session.open_file(where, self.name, model=True)
                if isinstance(name := getattr(where, "name", None), str):
                    self._local_file = os.path.join(os.getcwd(), name)
            self.region = self._unpack(region, member)
            if data_dir is not None:
                self.data = self._data_in(data_dir)
        except BaseException:
            self.session.close()
            if self.descriptor is not None:
                os.close(self.descriptor)
            raise

    def _open_address(self, address: str, *, typed: bool) -> Region:
        special = typed and not os.path.lexists(address)
        if special and address == "-":
            # On Linux that is a link to the file that input is redirected from.
            self.name, self._local_file = "standard input", "/dev/stdin"
            if sys.stdin is None or sys.stdin.isatty():
                raise FormatError("nothing is piped in", self.name)
            return self.session.spool(sys.stdin.buffer, self.name, model=True)
        if special and _SCHEME.match(address):
            return self._open_url(address)
        self.descriptor, identity = open_regular(address)
        buffer = map_descriptor(self.descriptor, identity.size, address)
        self.name = self.address = path = os.path.join(os.getcwd(), address)
        self.version, self._local_file = identity, path
        region = Region(buffer, 0, identity.size, path, identity)
        self.data = DataFolder(os.path.dirname(path), region)
        return region

    def _open_url(self, address: str) -> Region:
        from .sites import find_site

        _require_web(address)
        site, url = find_site(address, self._headers)
        region = self.session.open_url(site, url, model=True)
        file, self._site = self.session.web_files[0], site
        self.name = address if address[:3].lower() == "hf:" else str(url)
        self.address, self.version = str(site.pinned(url)), (file.size, file.version)
        folder = url._replace(path=url.path[: url.path.rindex("/") + 1], query="")
        self.data = self.session.url_folder(site, folder, file)
        return region

    def _unpack(self, region: Region, member: str | None) -> Region:
        entered = False
        for depth in range(_MOST_PACKINGS + 1):
            head = region.buffer[region.start : min(region.end, region.start + HEAD)]
            if (packing := packing_of(head)) is None:
                break
            self.container = self._local_file
            if depth == _MOST_PACKINGS or (entered and packing in ("zip", "tar")):
                raise FormatError("this is an archive inside another; unpack it first", self.name)
            if packing in ("zip", "tar"):
                from .archives import Tar, Zip

                kind = Zip if packing == "zip" else Tar
                region = self._enter(kind(region, self.name, self.session.scratches), member)
                entered = True
            else:
                stream = decompressed(region, packing, self.name)
                chunks = limited(stream, None, self.name, model=True)
                region = self.session.scratches.spool(chunks, None)
        if member and not entered:
            # The member is not quoted: it may be the rest of a signature that holds `::`.
            raise FormatError("this is no zip or tar archive, so it has no ::MEMBER", self.name)
        return region

    def _enter(self, archive: Archive, member: str | None) -> Region:
        path = archive.choose(member, self.suffix)
        folder = posixpath.dirname(path)

        def beside(name: str) -> str:
            if (sibling := posixpath.join(folder, name)) not in archive:
                raise FileNotFoundError(errno.ENOENT, sibling)
            return sibling

        self.data = Siblings(
            f"{self.name}::{folder}" if folder else self.name,
            lambda name: archive.open(beside(name)),
            lambda name: archive.size(beside(name)),
        )
        self.name += f"::{path}"
        self.address = self.address and f"{self.address}::{path}"
        return archive.open(path, model=True)

    def _data_in(self, data_dir: DataDir) -> DataFolder | Siblings:
        if callable(data_dir):
            self.address = None
            return Siblings("data_dir", lambda path: self._open_given(data_dir, path))
        if not (isinstance(data_dir, str) and is_url(data_dir)):
            folder = DataFolder(data_dir)
            self.data_address = folder.folder
            return folder
        from .sites import find_site

        _require_web(data_dir)
        site, url = find_site(data_dir, {} if self._site else self._headers, folder=True)
        if self._site is not None and self._site.host == site.host:
            site, url = find_site(data_dir, self._site.headers, folder=True)
            site = self._site if site.is_like(self._site) else site
        self.data_address = str(site.pinned(url))
        return self.session.url_folder(site, url)

    def _open_given(self, opener: Callable[[str], Any], path: str) -> Region:
        file = opener(path)
        if hasattr(file, "close"):
            self.session.owned.append(file)
        return self.session.open_file(file, path, model=False)


def is_url(text: str) -> bool:
    """Whether a string is a URL. The name of something that exists is not."""
    return _SCHEME.match(text) is not None and not os.path.lexists(text)


def _require_web(address: str) -> None:
    scheme = address.partition(":")[0]
    if scheme.lower() not in _WEB_SCHEMES:
        advice = "use an https:// address, or in Python open it with fsspec and pass the file"
        raise FormatError(f"{scheme}:// addresses are not read directly; {advice}")


def _split(where: Any) -> tuple[str, str | None]:
    """An address, and the member that it names. A file that exists wins."""
    text = os.fsdecode(where)
    if os.path.lexists(text):
        return text, None
    if isinstance(where, str) and _SCHEME.match(text):
        # The `::` of an IPv6 host is none of ours. A query after the member is the archive's.
        found = re.fullmatch(r"(?s)([^/]*//[^/]*/.*?)::([^?]*)(.*)", text)
        return (found[1] + found[3], found[2]) if found else (text, None)
    splits = [(text[: m.start()], text[m.end() :]) for m in re.finditer("::", text)]
    existing = [split for split in splits if os.path.isfile(split[0])]
    return next(iter(existing or splits), (text, None))
