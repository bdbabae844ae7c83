"""The mark that ties a skeleton's tensor to one state of the file that it points into.

Version 2 is `2:SIZE:MTIME_NS:REFERENCE`, where REFERENCE is a checksum of the tensor's
`external_data`. A tool that writes the weights anew keeps the mark but not the reference, and the
mark then means nothing. Version 1 is `1:SIZE:MTIME_NS`, and applies to any reference.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from ...storage.maps import Identity, Region
from ...wire.scalars import encode_text

if TYPE_CHECKING:
    from ..tensor import Tensor

KEY = "lazyonnx.fingerprint"

# Before this IR version a tensor has no metadata, and the mark is its doc string's last line.
_METADATA_SINCE = 10


def point_at(
    header: Tensor, location: str, part: Region, file: Identity, ir_version: int
) -> Tensor:
    """A tensor without payload, made to point at a `part` of the `file` at `location`."""
    # Other tools put the offset first, so even their reference to the same range differs.
    entries = {"location": location, "length": str(part.size), "offset": str(part.start)}
    mark = f"2:{file.size}:{file.modified_ns}:{_checksum(entries)}"
    tensor = header.replace(external_data=entries, data_location=1)
    if ir_version >= _METADATA_SINCE:
        return tensor.replace(metadata={**header.metadata, KEY: mark})
    return tensor.replace(doc_string="\n".join(filter(None, [header.doc_string, f"{KEY}={mark}"])))


def remove_mark(tensor: Tensor) -> Tensor:
    """The tensor without its mark, or the tensor itself if it has none."""
    if KEY in (metadata := tensor.metadata):
        tensor = tensor.replace(metadata={k: v for k, v in metadata.items() if k != KEY})
    text, mark = _split(tensor.doc_string)
    return tensor if mark is None else tensor.replace(doc_string=text or None)


def expected_state(tensor: Tensor) -> list[str] | None:
    """The size and time of the file, as text, if the tensor is a skeleton's reference."""
    mark = tensor.metadata.get(KEY) or _split(tensor.doc_string)[1]
    if mark is None or not tensor.data_location:
        return None
    version, *parts = mark.split(":")
    if version == "2" and parts[2:] != [_checksum(tensor.external_data)]:
        return None
    return parts[:2]


def is_stale(tensor: Tensor, file: Region) -> bool:
    """Whether the file has changed. One on a server or in an archive has only a size."""
    expected = expected_state(tensor)
    if expected is None:
        return False
    if file.identity is not None and file.size == file.identity.size:
        return expected != [str(file.size), str(file.identity.modified_ns)]
    return expected[:1] != [str(file.size)]


def _split(doc_string: str) -> tuple[str, str | None]:
    text, _, last = doc_string.rpartition("\n")
    key, _, mark = last.partition("=")
    return (text, mark) if key == KEY else (doc_string, None)


def _checksum(entries: Mapping[str, str]) -> str:
    import zlib

    lines = "".join(f"{key}={value}\n" for key, value in entries.items())
    return f"{zlib.crc32(encode_text(lines)):08x}"
