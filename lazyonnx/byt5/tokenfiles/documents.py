"""Reading token files back: their documents by number, their text, and windows over them."""

from __future__ import annotations

import bisect
import codecs
import copy
import itertools
import json
import operator
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, overload

import numpy as np
from numpy.typing import NDArray

from ...errors import FormatError
from ...storage.maps import StrPath
from ..codec import BYTE_OFFSET, END, EOS_ID, PAD_ID, UNK_ID, IdArray, drop_fillers, id_bytes
from ..corpus.options import require_choice
from ..corpus.utf8 import BAD, check_utf8
from ..training import check_stride
from . import names
from .commit import RunFileList
from .mapped_file import REPLACED, TokenFile


def open_tokens(path: StrPath | Iterable[StrPath]) -> Documents:
    """Map `.npy` or `.bin` token files and their indexes, and give the documents by number.

    `path` is one file, or several that are read as one sequence in the order given. Indexes of
    those files may be among them, as a glob finds them. A name such as `train.npy` that was
    written in shards stands for all of `train-00000.npy`, `train-00001.npy` and so on.

    An index that is missing, damaged or made for other tokens raises FormatError, here or when
    a document that it misplaces is asked for. So does a file that is replaced during this call.

    >>> byt5.tokenize_texts(["one", "two"], "words.bin", shard_size=8).files
    ('words-00000.bin', 'words-00001.bin')
    >>> [byt5.decode(ids) for ids in byt5.open_tokens("words.bin")]
    ['one', 'two']
    """
    given = [path] if isinstance(path, str | bytes | os.PathLike) else path
    named = list(map(os.fsdecode, given))
    if not named:
        raise ValueError("no token files were given")
    paths = _token_files(named)
    files = [TokenFile(each) for each in paths]
    # A writer takes the old indexes away before it touches any tokens. So if all the tokens are
    # still in place now, they and the indexes that were opened are of one run.
    if _token_files(named) != paths or not all(file.is_in_place() for file in files):
        raise FormatError(REPLACED, named[0])
    return Documents(*files)


def _token_files(named: list[str]) -> list[str]:
    indexes = {names.index_of(path) for path in named if names.has_index(path)}
    paths = []
    for path in (path for path in named if path not in indexes):
        shards = [] if os.path.lexists(path) else names.existing_shards(path)
        if shards and (missing := _missing_shard(path, shards)):
            raise FormatError(f"its shard {missing} is missing; name the others to read them", path)
        paths += shards or [path]
    return paths


def _missing_shard(path: str, shards: list[str]) -> str | None:
    """The first shard of `path` that was written, and is not among `shards`."""
    for number, shard in enumerate(shards):
        if shard != names.shard_of(path, number):
            return names.shard_of(path, number)
    following = names.shard_of(path, len(shards))
    receipts = map(RunFileList, {path, names.without_role(path)})
    return following if any(r.wrote_together(shards[-1], following) for r in receipts) else None


class Documents(Sequence[IdArray]):
    """The documents of token files: read-only arrays over their maps, each ending in EOS.

    Made by `open_tokens`. A slice is a `Documents` too. It pickles as a reference to the files.
    """

    def __init__(self, *files: TokenFile) -> None:
        self._files = files
        self._firsts = [0, *itertools.accumulate(file.index.count for file in files)]
        self._numbers = range(self._firsts[-1])

    def __len__(self) -> int:
        return len(self._numbers)

    @overload
    def __getitem__(self, which: int) -> IdArray: ...
    @overload
    def __getitem__(self, which: slice) -> Documents: ...
    def __getitem__(self, which: int | slice) -> IdArray | Documents:
        if isinstance(which, slice):
            chosen = copy.copy(self)
            chosen._numbers = self._numbers[which]
            return chosen
        if not -len(self) <= operator.index(which) < len(self):
            raise IndexError(f"no document {which}: there are {len(self)}")
        file, number = self._locate(self._numbers[which])
        return file.document(number)

    def __iter__(self) -> Iterator[IdArray]:
        for file, first, stop in self._runs():
            ids, start = file.index.ids, file.span(first, stop)[0]
            for _, ends in file.scan(first, stop):
                for end in ends.tolist():
                    yield ids[start:end]
                    start = end

    def __repr__(self) -> str:
        more = f" and {len(self._files) - 1} more" if len(self._files) > 1 else ""
        return f"<Documents: {len(self)} of {self._files[0].path!r}{more}>"

    def text(self, format: Literal["text", "jsonl"] = "text") -> Iterator[str]:
        """Yield all these documents decoded, in pieces of bounded size.

        An LF follows each document. With `format="jsonl"`, each is a record with the field "text".

        >>> _ = byt5.tokenize_texts(["one", "two"], "words.npy")
        >>> "".join(byt5.open_tokens("words.npy").text()).splitlines()
        ['one', 'two']
        """
        return as_strings(unchecked_text(self._pieces(), format))

    def windows(
        self, length: int, *, stride: int | None = None, drop_last: bool = False
    ) -> Sequence[NDArray[np.int64]]:
        """These documents end to end, cut into new int64 arrays of `length` ids, by number.

        A window starts every `stride` ids, by default where the one before it ends, and may span
        documents and shards. Ids that no full window holds go in a last one that is padded with
        PAD, unless `drop_last` is set. The result pickles, so a data loader's workers can use it.

        Raises ValueError unless 1 <= stride <= length, and for a slice that has a step.

        >>> _ = byt5.tokenize_texts(["hi", "h"], "words.npy")
        >>> byt5.open_tokens("words.npy").windows(3)[1].tolist()
        [107, 1, 0]
        """
        if self._numbers.step != 1:
            raise ValueError("windows need consecutive documents; slice the windows instead")
        parts = [(file, *file.span(first, stop)) for file, first, stop in self._runs()]
        return Windows(parts, length, stride, drop_last)

    def _pieces(self) -> Iterator[IdArray]:
        return (ids for file, *run in self._runs() for ids, _ in file.scan(*run))

    def _locate(self, number: int) -> tuple[TokenFile, int]:
        """The file that has a document, and the document's number there."""
        place = bisect.bisect_right(self._firsts, number) - 1
        return self._files[place], number - self._firsts[place]

    def _runs(self) -> Iterator[tuple[TokenFile, int, int]]:
        """The documents as ranges of consecutive numbers in one file."""
        numbers = self._numbers
        while numbers:
            file, first = self._locate(numbers[0])
            count = min(len(numbers), file.index.count - first) if numbers.step == 1 else 1
            yield file, first, first + count
            numbers = numbers[count:]


def utf8_text(documents: Documents, format: Literal["text", "jsonl"]) -> Iterator[bytes]:
    """`documents.text(format)` as UTF-8, for a file or a pipe."""
    return as_utf8(unchecked_text(documents._pieces(), format))


Part = tuple[TokenFile, int, int]
"""A file, and where a run of its ids starts and ends."""


class Windows(Sequence[NDArray[np.int64]]):
    """What `Documents.windows` returns. It pickles as a reference to the files."""

    def __init__(self, parts: list[Part], length: int, stride: int | None, drop_last: bool) -> None:
        stride = check_stride(operator.index(length), stride)
        self._parts, self._length = parts, length
        self._ends = list(itertools.accumulate(stop - start for _, start, stop in parts))
        total = self._ends[-1] if parts else 0
        count = max(0, (total - length) // stride + 1)
        covered = (count - 1) * stride + length if count else 0
        count += covered < total and not drop_last
        self._starts = range(0, count * stride, stride)

    def __len__(self) -> int:
        return len(self._starts)

    @overload
    def __getitem__(self, which: int) -> NDArray[np.int64]: ...
    @overload
    def __getitem__(self, which: slice) -> Windows: ...
    def __getitem__(self, which: int | slice) -> NDArray[np.int64] | Windows:
        if isinstance(which, slice):
            chosen = copy.copy(self)
            chosen._starts = self._starts[which]
            return chosen
        try:
            at = self._starts[which]
        except IndexError:
            raise IndexError(f"no window {which}: there are {len(self)}") from None
        number = bisect.bisect_right(self._ends, at)
        file, _, stop = self._parts[number]
        left = self._ends[number] - at
        if left >= self._length:
            return file.read(stop - left, self._length).astype(np.int64)
        return self._across(number, left)

    def __repr__(self) -> str:
        return f"<Windows: {len(self)} of {self._length} ids>"

    def _across(self, number: int, left: int) -> NDArray[np.int64]:
        """The window that begins with the last `left` ids of a part, and goes on in the next."""
        window = np.full(self._length, PAD_ID, np.int64)
        filled = 0
        for file, start, stop in itertools.islice(self._parts, number, None):
            start = start if filled else stop - left
            count = min(stop - start, self._length - filled)
            window[filled : filled + count] = file.read(start, count)
            filled += count
            if filled == self._length:
                break
        return window


_OPENING = b'{"text": "'
# The backslash comes first, since the other escapes bring in more.
_ESCAPES = {
    character.encode(): json.dumps(character)[1:-1].encode()
    for character in ["\\", '"', *map(chr, range(32))]
}


def unchecked_text(pieces: Iterable[IdArray], format: str) -> Iterator[bytes]:
    """The documents with an LF after each or, for "jsonl", as records. The UTF-8 may be broken."""
    require_choice("format", format, ("text", "jsonl"))
    if format == "jsonl":
        return _records(pieces)
    return (_marked(ids).replace(END, b"\n") for ids in pieces)


def as_strings(text: Iterable[bytes]) -> Iterator[str]:
    # The last piece ends a document, so the decoder is left holding nothing.
    return filter(None, map(codecs.getincrementaldecoder("utf-8")("replace").decode, text))


def as_utf8(text: Iterable[bytes]) -> Iterator[bytes]:
    """What `as_strings` gives, encoded, in two thirds of the time."""
    return (piece.replace(BAD, "\ufffd".encode()) for piece in check_utf8(text))


def _records(pieces: Iterable[IdArray]) -> Iterator[bytes]:
    due = _OPENING
    for data in filter(None, map(_marked, pieces)):
        for byte, escape in _ESCAPES.items():
            if byte in data:
                data = data.replace(byte, escape)
        text = due + data.replace(END, b'"}\n' + _OPENING)
        # A record is opened only once it is known to exist.
        due = _OPENING if data.endswith(END) else b""
        yield text.removesuffix(due)


def _marked(ids: IdArray) -> bytes:
    """The bytes of the ids, with an `END` for each EOS and nowhere else."""
    if ids.min() >= EOS_ID and ids.max() < ord(END) + BYTE_OFFSET and not (ids == UNK_ID).any():
        return id_bytes(ids)
    # Ids that another program wrote. One that wraps to END is broken UTF-8, as BAD is.
    ids = drop_fillers(ids)
    data = bytearray(id_bytes(ids).replace(END, BAD))
    for at in (ids == EOS_ID).nonzero()[0].tolist():
        data[at] = ord(END)
    return bytes(data)
