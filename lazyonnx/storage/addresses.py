"""Finds the bytes of a model that is not a plain file, and the data files that go with it.

An address is a path, a URL or `-`, and then perhaps `::` and the path of a member. What a file is
packed with is told by how it begins, not by its name.
"""

from __future__ import annotations

import errno
import io
import os
import posixpath
import re
import stat
import sys
from collections.abc import Callable, Generator, Mapping
from typing import IO, TYPE_CHECKING, Any
from urllib.parse import quote, unquote

from ..errors import FetchError, FormatError
from ..progress import Progress
from .decompress import chunks_of, decompressed, limited
from .external_data import DataDir, DataFolder, check_location
from .forks import ProcessLock
from .magic_bytes import HEAD, packing_of
from .maps import PIECE, Region, StrPath, map_descriptor, map_untracked, open_regular
from .paths import list_paths
from .remote.cache import Mirror, Origin
from .remote.prefetch import FIRST_WINDOW, MirrorMap
from .siblings import Siblings
from .tempfiles import Scratches

if TYPE_CHECKING:
    from .archives import Archive
    from .remote.connections import Connections, Url
    from .remote.http_file import WebFile
    from .remote.sites import Hub, Site

_SCHEME = re.compile(r"([A-Za-z][\w+.-]+)://")
_WEB_SCHEMES = ("http", "https", "hf")
_FILE_READ = 8 * PIECE
_MOST_PACKINGS = 3  # as in bundle.tar.gz::model.onnx.gz


class OpenAddress:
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
                outer, member = _split_member(where)
                region = self._open_address(outer, typed=isinstance(where, str))
            else:
                self.name, member = f"<{type(where).__name__}>", None
                region = self.session.open_file(where, self.name, model=True)
                if isinstance(name := getattr(where, "name", None), str):
                    self._local_file = os.path.join(os.getcwd(), name)
            self.region = self._unpack(region, member)
            if data_dir is not None:
                self.data = self._open_data_dir(data_dir)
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
        from .remote.sites import Hub, find_site

        _require_web(address)
        site, url = find_site(address, self._headers)
        self.name = address if address[:3].lower() == "hf:" else str(url)
        if isinstance(site, Hub) and url.path.endswith("/"):
            file = self._only_model(site, unquote(url.path.removeprefix(site.root)))
            url = url._replace(path=url.path + quote(file, errors="replace"))
            self.name = f"{self.name.rstrip('/')}/{file}"
        region = self.session.open_url(site, url, model=True)
        self._site, self.address = site, str(site.pin(url))
        # A commit fixes the model and its data. Without one, the server's version of it must do.
        model = None if site.commit else self.session.web_files[0]
        self.version = (model.size, model.version) if model else site.commit
        folder = url._replace(path=url.path[: url.path.rindex("/") + 1], query="")
        self.data = self.session.open_url_folder(site, folder, model)
        return region

    def _only_model(self, hub: Hub, folder: str) -> str:
        """The path under `folder` of the one model there."""
        found = [
            path.removeprefix(folder)
            for path in hub.list_files(self.session.connections)
            if path.startswith(folder) and path.lower().endswith(self.suffix)
        ]
        if not found:
            raise FormatError(f"it holds no {self.suffix} file", self.name)
        if len(found) > 1:
            example = f"{self.name.rstrip('/')}/{found[0]}"
            raise FormatError(f"it holds {list_paths(found)}; name one, as in {example}", self.name)
        check_location(found[0], "")
        return found[0]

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
                region = self._open_member(kind(region, self.name, self.session.scratches), member)
                entered = True
            else:
                stream = decompressed(region, packing, self.name)
                chunks = limited(stream, None, self.name, model=True)
                region = self.session.scratches.spool(chunks, None)
        if member and not entered:
            # The member is not quoted: it may be the rest of a signature that holds `::`.
            raise FormatError("this is no zip or tar archive, so it has no ::MEMBER", self.name)
        return region

    def _open_member(self, archive: Archive, member: str | None) -> Region:
        self.session.archive = archive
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

    def _open_data_dir(self, data_dir: DataDir) -> DataFolder | Siblings:
        if callable(data_dir):
            self.address = None
            return Siblings("data_dir", lambda path: self._open_given(data_dir, path))
        if not (isinstance(data_dir, str) and is_url(data_dir)):
            folder = DataFolder(data_dir)
            self.data_address = folder.folder
            return folder
        from .remote.sites import find_site

        _require_web(data_dir)
        site, url = find_site(data_dir, {} if self._site else self._headers, folder=True)
        if self._site is not None and self._site.host == site.host:
            site, url = find_site(data_dir, self._site.headers, folder=True)
            site = self._site if site.is_like(self._site) else site
        self.data_address = str(site.pin(url))
        return self.session.open_url_folder(site, url)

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


def _split_member(where: Any) -> tuple[str, str | None]:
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


class Session:
    """What one model holds open to read from elsewhere: temporary files and connections."""

    def __init__(self, progress: Progress | None) -> None:
        self.scratches = Scratches(progress)
        self.web_files: list[WebFile] = []
        self.archive: Archive | None = None
        self.owned: list[IO[bytes]] = []
        """Files that were opened for the model, and are closed with it."""
        self._mirrors: list[Mirror] = []
        self._connections: Connections | None = None

    @property
    def fetched(self) -> int:
        """The bytes that servers have sent of all files."""
        return sum(file.fetched for file in self.web_files)

    @property
    def connections(self) -> Connections:
        from .remote.connections import Connections

        self._connections = self._connections or Connections()
        return self._connections

    def open_url(self, site: Site, url: Url, *, model: bool) -> Region:
        """A file on a server. Of a `model` the start comes at once; of others, only the size."""
        from .remote.http_file import PROBE, WebFile
        from .remote.requester import Requester

        requester = Requester(site, url, self.connections)
        if (path := site.find_cached(url, requester)) is not None:
            with open(path, "rb") as cached:
                return self.open_file(cached, path, model=model)
        file = WebFile(requester, self.scratches, FIRST_WINDOW if model else PROBE)
        self.web_files.append(file)
        head, file.head = file.head, b""
        return file.whole or self._mirror(file, head)

    def open_url_folder(self, site: Site, folder: Url, model: WebFile | None = None) -> Siblings:
        """The files under a URL that ends with a slash. They are those of the `model` beside them.

        A file's version is known only from its first use. If the model has been replaced by then,
        the file may be the new model's.
        """
        from .remote.requester import MissingFileError

        def open_file(path: str) -> Region:
            url = folder._replace(path=folder.path + quote(path, errors="surrogateescape"))
            try:
                region = self.open_url(site, url, model=False)
            except MissingFileError:
                raise FileNotFoundError(errno.ENOENT, path) from None
            if model is not None:
                model.require_unchanged()
            return region

        return Siblings(str(folder), open_file)

    def open_file(self, file: IO[bytes], name: str, *, model: bool) -> Region:
        """A binary file from its start, or a stream from where it stands."""
        if isinstance(file, io.TextIOBase) or not hasattr(file, "read"):
            raise TypeError(f"expected a binary file, as from open(path, 'rb'), not {type(file)}")
        if not (file.seekable() if hasattr(file, "seekable") else hasattr(file, "seek")):
            return self.spool(file, name, model=model)
        # Others may have a descriptor too, but of different bytes: a GzipFile does.
        raw = file.raw if type(file) is io.BufferedReader else file
        if type(raw) is io.FileIO and not file.writable():
            status = os.fstat(file.fileno())
            if stat.S_ISREG(status.st_mode):
                mapper = map_descriptor if self.scratches.may_track() else map_untracked
                return Region(mapper(file.fileno(), status.st_size), 0, status.st_size)
        return self._mirror(_SeekableFile(file, name), b"")

    def spool(self, stream: IO[bytes], name: str, *, model: bool) -> Region:
        """All that is left of a stream."""
        return self.scratches.spool(limited(chunks_of(stream), None, name, model=model), None)

    def close(self) -> None:
        self.archive = None
        for mirror in self._mirrors:
            mirror.close()
        for file in self.web_files:
            file.whole = None
        if self._connections is not None:
            self._connections.close()
        self.scratches.close()
        while self.owned:
            self.owned.pop().close()

    def _mirror(self, origin: Origin, head: bytes) -> Region:
        mirror = Mirror(origin, self.scratches.shared())
        self._mirrors.append(mirror)
        mirror.store(0, head)
        return MirrorMap.region(mirror, self.scratches)


class _SeekableFile:
    """A caller's file as an `Origin`. It is read only by threads that wait for its bytes."""

    parallel = 0

    def __init__(self, file: IO[bytes], name: str) -> None:
        self.name, self._file, self._lock = name, file, ProcessLock()
        self._process = os.getpid()
        file.seek(0, io.SEEK_END)
        self.size = file.tell()

    def read(self, start: int, end: int) -> Generator[bytes, None, None]:
        # Two processes would share the file's position, or its socket, and get each other's bytes.
        if os.getpid() != self._process and not isinstance(self._file, io.BytesIO):
            reason = "a file object cannot be read after a fork; open the model in each process"
            raise FetchError(f"{self.name}: {reason}")
        while start < end:
            with self._lock:
                self._file.seek(start)
                chunk = self._file.read(min(end - start, _FILE_READ))
            if not chunk:
                reason = f"it ends at byte {start:,}, but had {self.size:,} when it was opened"
                raise FetchError(f"{self.name}: {reason}")
            start += len(chunk)
            yield chunk
