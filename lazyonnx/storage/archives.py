"""The members of zip and tar files. A stored one is a range of the archive, and is not copied."""

from __future__ import annotations

import contextlib
import posixpath
import stat
import struct
import tarfile
import zipfile
import zlib
from collections import Counter
from typing import Any

from ..errors import FetchError, FormatError, near_names
from .decompress import RegionFile, limited, unpacked
from .maps import PartialMap, Region, pieces
from .paths import list_paths
from .tempfiles import Scratches

_LOCAL_HEADER = struct.Struct("<4s22xHH")
_UTF8_FLAG = 1 << 11


class Archive:
    """The files of an archive by their paths. Of two with one path, the later counts."""

    kind: str

    def __init__(self, region: Region, name: str, scratches: Scratches) -> None:
        self.name, self._region, self._scratches = name, region, scratches
        self._unverified: dict[str, Region] = {}
        self._bytes_read = Counter[str]()
        try:
            self._members = {member_path(path): entry for path, entry in self._list()}
        except FetchError:
            raise
        except (zipfile.BadZipFile, tarfile.TarError, OSError, ValueError, RuntimeError) as error:
            if isinstance(error.__context__, FetchError):  # zipfile hides what a read raises
                raise error.__context__ from None
            reason = f"this {self.kind} archive is damaged or cut short: {error}"
            raise FormatError(reason, name, 0) from None

    def __contains__(self, path: str) -> bool:
        return path in self._members

    def choose(self, wanted: str | None, suffix: str) -> str:
        """The path of the member `wanted`, or else of the only one that ends with `suffix`."""
        if wanted and member_path(wanted) in self:
            return member_path(wanted)
        found = [
            path
            for path in self._members
            # macOS adds a `._` file of attributes beside each file.
            if path.lower().removesuffix(".gz").endswith(suffix)
            and not posixpath.basename(path).startswith("._")
        ]
        if wanted:
            near = near_names(wanted, self._members) or found
            reason = f"there is no member {wanted!r}" + (
                f"; it has {list_paths(near)}" if near else ""
            )
        elif len(found) == 1:
            return found[0]
        elif found:
            reason = f"it holds {list_paths(found)}; name one, as in {self.name}::{found[0]}"
        else:
            such = " (such as a PyTorch checkpoint)" if self.kind == "zip" else ""
            reason = f"this is a {self.kind} archive{such} with no {suffix} file in it"
            reason += f"; it has {list_paths(list(self._members))}" if self._members else ""
        raise FormatError(reason, self.name)

    def size(self, path: str) -> int:
        """The bytes of a member, which is not unpacked to count them."""
        raise NotImplementedError

    def open(self, path: str, *, model: bool = False) -> Region:
        """A member's bytes."""
        name, size = f"{self.name}::{path}", self.size(path)
        start, stored_size, plain = self._extent(self._members[path], name)
        if not 0 <= start <= start + stored_size <= self._region.size:
            raise FormatError("the archive is cut short, and ends inside this member", name)
        start += self._region.start
        stored = self._region.part(start, start + stored_size)
        if plain:
            self._unverified[path] = stored
            return stored
        chunks = unpacked(lambda: self._stream(self._members[path]), stored, name)
        region = self._scratches.spool(limited(chunks, size, name, model=model), size)
        if region.size != size:
            raise FormatError(f"it unpacks to {region.size:,} bytes, not {size:,}", name)
        return region

    def verify_checksums(self, read: Region | None = None) -> None:
        """Check the stored members that were opened. Unpacking has checked the others.

        With a range that was just `read`, check only its member, and only once half of that has
        been read. So the check at most doubles what reading costs.
        """
        for path, member in list(self._unverified.items()):
            if read is not None:
                if read.buffer is not member.buffer or not member.start <= read.start < member.end:
                    continue
                self._bytes_read[path] += read.size
                if 2 * self._bytes_read[path] < member.size:
                    continue
            if _is_half_fetched(member):
                self._verify_member(path, member)
                self._unverified.pop(path, None)

    def _verify_member(self, path: str, member: Region) -> None:
        """Raise FormatError if it does not have its checksum. A tar archive holds none."""

    def _list(self) -> list[tuple[str, Any]]:
        raise NotImplementedError

    def _extent(self, entry: Any, name: str) -> tuple[int, int, bool]:
        """Where a member starts, its stored size, and whether it is stored as it is."""
        raise NotImplementedError

    def _stream(self, entry: Any) -> Any:
        raise NotImplementedError


class Zip(Archive):
    kind = "zip"

    def size(self, path: str) -> int:
        return int(self._members[path].file_size)

    def _verify_member(self, path: str, member: Region) -> None:
        checksum = 0
        for piece in pieces(member.buffer, member.start, member.end):
            checksum = zlib.crc32(piece, checksum)
        if checksum != self._members[path].CRC:
            reason = "this member is damaged: its checksum is not the one in the archive"
            raise FormatError(reason, f"{self.name}::{path}")

    def _list(self) -> list[tuple[str, Any]]:
        self._zip = zipfile.ZipFile(RegionFile(self._region))
        entries = self._zip.infolist()
        return [(_decode_name(e), e) for e in entries if not e.filename.endswith(("/", "\\"))]

    def _extent(self, entry: zipfile.ZipInfo, name: str) -> tuple[int, int, bool]:
        if stat.S_ISLNK(entry.external_attr >> 16):
            raise _not_a_file(name)
        if entry.flag_bits & 1:
            raise FormatError("this member is encrypted", name)
        plain = entry.compress_type == zipfile.ZIP_STORED
        # zipfile inflates in bounded steps, but gives bzip2 and LZMA all the memory they ask for.
        if not plain and entry.compress_type != zipfile.ZIP_DEFLATED:
            raise FormatError("only stored and deflated members can be read; unpack it first", name)
        at = self._region.start + entry.header_offset
        inside = 0 <= entry.header_offset <= self._region.size - _LOCAL_HEADER.size
        header = bytes(self._region.buffer[at : at + _LOCAL_HEADER.size]) if inside else b""
        if not header.startswith(b"PK\3\4") or (plain and entry.compress_size != entry.file_size):
            raise FormatError("the archive's entry for this member is damaged", name)
        _, name_length, extra_length = _LOCAL_HEADER.unpack(header)
        start = entry.header_offset + len(header) + name_length + extra_length
        return start, entry.compress_size, plain

    def _stream(self, entry: zipfile.ZipInfo) -> Any:
        return self._zip.open(entry)  # it stops at the declared size, and checks the CRC


class Tar(Archive):
    kind = "tar"

    def size(self, path: str) -> int:
        return int(self._members[path].size)

    def _list(self) -> list[tuple[str, Any]]:
        file = RegionFile(self._region)
        self._tar = tarfile.TarFile(fileobj=file)
        entries: list[tarfile.TarInfo] = []
        for entry in self._tar:
            # A negative size sends tarfile back to an earlier header, and round for ever.
            if entry.size < 0 or self._tar.offset < entry.offset_data:
                raise tarfile.ReadError(f"{entry.name!r} has a negative size")
            entries.append(entry)
        # tarfile takes any header that it cannot read for the end, and so hides later members.
        file.seek(self._tar.offset)
        if any(file.read(tarfile.BLOCKSIZE)):
            raise tarfile.ReadError(f"the header at byte {self._tar.offset:,} is invalid")
        return [(entry.name, entry) for entry in entries if not entry.isdir()]

    def _extent(self, entry: tarfile.TarInfo, name: str) -> tuple[int, int, bool]:
        if not entry.isreg():
            raise _not_a_file(name)
        if entry.issparse():
            return entry.offset_data, 0, False
        return entry.offset_data, entry.size, True

    def _stream(self, entry: tarfile.TarInfo) -> Any:
        return self._tar.extractfile(entry)


def _is_half_fetched(member: Region) -> bool:
    """Whether checking a member would at most double what is fetched of it."""
    if not isinstance(member.buffer, PartialMap):
        return True
    return 2 * member.buffer.count_fetched(member.start, member.end) >= member.size


def _decode_name(entry: zipfile.ZipInfo) -> str:
    """Some programs store UTF-8 without the flag for it, and zipfile then decodes it as cp437."""
    if not entry.flag_bits & _UTF8_FLAG:
        with contextlib.suppress(UnicodeError):
            return entry.filename.encode("cp437").decode()
    return entry.filename


def member_path(path: str) -> str:
    """One spelling of a path in an archive: `./a\\b` is `a/b`."""
    return posixpath.normpath(path.replace("\\", "/")).lstrip("/")


def _not_a_file(name: str) -> FormatError:
    return FormatError("this member is a link or a device, and only plain files are read", name)
