"""Outputs that appear whole or not at all.

Bytes go to a hidden file beside the destination, and a rename commits them. A rename replaces
the name and not the file behind it, so links are never written through and maps of the old file
stay right.
"""

from __future__ import annotations

import contextlib
import errno
import os
import re
import stat
import sys
import time
from collections.abc import Iterable
from types import TracebackType
from typing import Self

from ...errors import SaveError
from ...progress import Tally
from ..maps import Bytes, StrPath

# Dirty pages are handed to the disk this often, so that the final fsync has little left to do.
_WRITE_BEHIND = 32 << 20


class AtomicFile:
    """A binary output. As a context manager it commits on success and discards on failure.

    It has the permissions of the file that it replaces, or else of the file `permissions_of`.
    `temporary` is a hidden name from a `Journal`.
    """

    def __init__(
        self,
        path: StrPath,
        tally: Tally | None = None,
        permissions_of: str | None = None,
        *,
        temporary: str | None = None,
    ) -> None:
        self.path = entry_path(path)
        self._tally = tally
        self.size = 0
        self.renamed = False
        """Whether the file has left its hidden name. It is right wherever an interrupt falls."""
        self._handed_over = 0
        mode = _mode_to_keep(self.path)
        if mode is None and permissions_of is not None:
            mode = _mode_to_keep(permissions_of)
        self.temporary = temporary or temporary_name(self.path)
        try:
            self._file = open(self.temporary, "x+b", buffering=1 << 18)  # noqa: SIM115
        except OSError as error:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None
        if temporary is None:
            from .locks import try_lock

            try_lock(self._file.fileno())  # or a save would take it for a killed one's journal
        if mode is not None:
            with contextlib.suppress(OSError):  # FAT and some network shares have no modes
                os.chmod(self.temporary, mode)

    def write(self, data: Bytes) -> int:
        """Append `data`, and return its length in bytes."""
        count = self._file.write(data)
        self._count_written(count)
        return count

    def copy(self, descriptor: int, offset: int, count: int) -> int:
        """Append a range of another file inside the kernel, and return how much of it that took.

        Only Linux can, and it may refuse: the caller writes whatever is left.
        """
        if not hasattr(os, "copy_file_range"):
            return 0
        self._file.flush()
        try:
            done = os.copy_file_range(descriptor, self._file.fileno(), count, offset, self.size)
        except OSError:
            return 0  # a real fault, such as a full disk, comes back from the plain write
        self._file.seek(self.size + done)
        self._count_written(done)
        return done

    def patch(self, offset: int, data: Bytes) -> None:
        """Overwrite bytes that are already written."""
        self._file.seek(offset)
        self._file.write(data)
        self._file.seek(self.size)

    def flush(self) -> None:
        """Let readers of `temporary` see all that is written."""
        if not self._file.closed:
            self._file.flush()

    def stamp(self) -> None:
        """Give a finished file the exact time.

        The kernel's is coarse, and inodes are reused, so two versions could have one identity.
        """
        with contextlib.suppress(OSError):
            os.utime(self.temporary, ns=(time.time_ns(),) * 2)

    def finish(self) -> None:
        """Put the bytes on the disk. After this, only the rename can fail."""
        if not self._file.closed:
            self._file.flush()
            os.fsync(self._file.fileno())
            self._file.close()

    def commit(self) -> None:
        """Finish, and take the destination's name."""
        try:
            self.finish()
            self.rename(self.path)
        except BaseException:
            self.discard()
            raise
        sync_folder(os.path.dirname(self.path))

    def rename(self, path: str) -> None:
        """Give the finished file a name."""
        try:
            self.renamed = True
            replace_file(self.temporary, path)
        except BaseException as error:
            # An interrupt may come after the rename. Inode numbers cannot tell: FAT's change.
            gone = not os.path.lexists(self.temporary)
            self.renamed = gone and not isinstance(error, FileNotFoundError)
            raise

    def discard(self) -> None:
        """Drop the temporary file. Harmless after a commit."""
        with contextlib.suppress(OSError):
            self._file.close()
        remove([self.temporary])

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if kind is None:
            self.commit()
        else:
            self.discard()

    def _count_written(self, count: int) -> None:
        self.size += count
        if self._tally is not None:
            self._tally.add(count)
        waiting = self.size - self._handed_over
        if waiting >= _WRITE_BEHIND and hasattr(os, "posix_fadvise"):
            # On dirty pages this advice starts the write and returns at once.
            with contextlib.suppress(OSError):
                os.posix_fadvise(
                    self._file.fileno(), self._handed_over, waiting, os.POSIX_FADV_DONTNEED
                )
            self._handed_over = self.size


def entry_path(path: StrPath) -> str:
    """The absolute path of a folder's entry: links are followed, but for the last."""
    folder, name = os.path.split(path)
    scheme = re.match(r"[A-Za-z][\w+.-]+://", os.fsdecode(path))
    if scheme and not os.path.isdir(folder):
        # The rest may hold a password, so it is not quoted.
        raise SaveError(f"an output must be a local file, not a URL ({scheme[0]}...)")
    return os.path.join(os.path.realpath(folder), name)


def temporary_name(path: str) -> str:
    """A fresh hidden name beside `path`."""
    folder, name = os.path.split(path)
    return os.path.join(folder, f".{name[:48]}.{os.urandom(6).hex()}.tmp")


def replace_file(source: str, destination: str) -> None:
    """`os.replace`, with an error that says what stops it on Windows."""
    try:
        os.replace(source, destination)
    except PermissionError:
        if sys.platform != "win32":
            raise
        reason = "cannot be replaced if it is read-only, open or mapped; close whatever uses it"
        visible = destination if source.endswith(".tmp") else source
        raise PermissionError(errno.EACCES, reason, visible) from None


def remove(paths: Iterable[str]) -> None:
    """Remove files, as far as that is possible."""
    for path in paths:
        with contextlib.suppress(OSError):
            os.unlink(path)


def sync_folder(folder: str) -> None:
    """Make a rename outlive a power cut, on systems that can sync a folder."""
    with contextlib.suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def _mode_to_keep(path: str) -> int | None:
    """The permissions of the file that `path` would replace; None leaves them to the umask."""
    try:
        mode = os.stat(path).st_mode
    except FileNotFoundError:
        return None
    if stat.S_ISDIR(mode):
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if not stat.S_ISREG(mode):
        raise SaveError(f"{path} is a device, pipe or socket; outputs must be regular files")
    return None if os.path.islink(path) else stat.S_IMODE(mode)
