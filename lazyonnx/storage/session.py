"""What one model holds open to read from elsewhere: temporary files, connections and mirrors."""

from __future__ import annotations

import errno
import io
import os
import stat
from collections.abc import Generator
from typing import IO, TYPE_CHECKING
from urllib.parse import quote

from ..errors import FetchError
from ..progress import Progress
from .forks import ProcessLock
from .mapped import PIECE, Region, map_descriptor, map_untracked
from .mirror import Mirror, Origin
from .readahead import FIRST_WINDOW, MirrorMap
from .scratch import Scratches
from .siblings import Siblings
from .unpacking import chunks_of, limited

if TYPE_CHECKING:
    from .connections import Connections, Url
    from .sites import Site
    from .web import WebFile

_FILE_READ = 8 * PIECE


class Session:
    """Opens files as regions that fetch their bytes, and closes all of them together."""

    def __init__(self, progress: Progress | None) -> None:
        self.scratches = Scratches(progress)
        self.web_files: list[WebFile] = []
        self.owned: list[IO[bytes]] = []
        """Files that were opened for the model, and are closed with it."""
        self._mirrors: list[Mirror] = []
        self._connections: Connections | None = None

    @property
    def fetched(self) -> int:
        """The bytes that servers have sent of all files."""
        return sum(file.fetched for file in self.web_files)

    def open_url(self, site: Site, url: Url, *, model: bool) -> Region:
        """A file on a server. Of a `model` the start comes at once; of others, only the size."""
        from .connections import Connections
        from .web import PROBE, WebFile

        self._connections = self._connections or Connections()
        first = FIRST_WINDOW if model else PROBE
        file = WebFile(site, url, self._connections, self.scratches, first)
        self.web_files.append(file)
        head, file.head = file.head, b""
        return file.whole or self._mirror(file, head)

    def url_folder(self, site: Site, folder: Url, model: WebFile | None = None) -> Siblings:
        """The files under a URL that ends with a slash. They are those of the `model` beside them.

        A file's version is known only from its first use. If the model has been replaced by then,
        the file may be the new model's.
        """
        from .faults import MissingFileError

        def open_file(path: str) -> Region:
            url = folder._replace(path=folder.path + quote(path, errors="surrogateescape"))
            try:
                region = self.open_url(site, url, model=False)
            except MissingFileError:
                raise FileNotFoundError(errno.ENOENT, path) from None
            if model is not None and site.commit is None:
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
