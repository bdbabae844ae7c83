"""Reading a token file back: its documents by number, and their text."""

from __future__ import annotations

import codecs
import copy
import itertools
import json
import operator
import os
from collections.abc import Iterator, Sequence
from typing import Literal, overload

import numpy as np

from ..storage.atomic import StrPath
from .options import FORMATS, require_choice
from .table import BYTE_OFFSET, EOS_ID, IdArray, decode_stream, id_bytes, without_fillers
from .tokenfile import TokenFile


def open_tokens(path: StrPath) -> Documents:
    """Map a `.npy` or `.bin` token file and its index, and give the documents by number.

    An index that is missing, damaged or made for other tokens raises FormatError, here or when
    a document that it misplaces is asked for.
    """
    return Documents(TokenFile(os.fsdecode(path)))


class Documents(Sequence[IdArray]):
    """The documents of a token file: read-only arrays over its map, each ending in EOS.

    Made by `open_tokens`. A slice is a `Documents` too. It pickles as a reference to the file.
    """

    def __init__(self, file: TokenFile) -> None:
        self._file = file
        self._numbers = range(file.index.count)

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
        return self._file.document(self._numbers[which])

    def __iter__(self) -> Iterator[IdArray]:
        ids = self._file.index.ids
        for first, stop in self._runs():
            start = self._file.span(first, stop)[0]
            for _, ends in self._file.scan(first, stop):
                for end in ends.tolist():
                    yield ids[start:end]
                    start = end

    def __repr__(self) -> str:
        return f"<Documents: {len(self)} of {self._file.path!r}>"

    def text(self, format: Literal["text", "jsonl"] = "text") -> Iterator[str]:
        """All these documents decoded, in pieces of bounded size.

        An LF follows each document. As "jsonl", each is a record with the field "text".
        """
        require_choice("format", format, FORMATS)
        pieces = (ids for run in self._runs() for ids, _ in self._file.scan(*run))
        return _json_lines(pieces) if format == "jsonl" else decode_stream(map(_lf_for_eos, pieces))

    def _runs(self) -> Iterator[tuple[int, int]]:
        """The documents as ranges of consecutive numbers."""
        if self._numbers.step != 1:
            yield from ((number, number + 1) for number in self._numbers)
        elif self._numbers:
            yield self._numbers.start, self._numbers.stop


def _lf_for_eos(ids: IdArray) -> IdArray:
    ids = ids.copy()
    ids[ids == EOS_ID] = ord("\n") + BYTE_OFFSET
    return ids


def _json_lines(pieces: Iterator[IdArray]) -> Iterator[str]:
    decode = codecs.getincrementaldecoder("utf-8")("replace").decode
    quoted = json.JSONEncoder(ensure_ascii=False).encode
    due = opening = '{"text": "'
    for ids in map(without_fillers, pieces):
        data = id_bytes(ids)
        cuts = [-1, *np.flatnonzero(ids == EOS_ID).tolist()]
        texts = [decode(data[a + 1 : b], True) for a, b in itertools.pairwise(cuts)]
        texts.append(decode(data[cuts[-1] + 1 :]))
        text = due + f'"}}\n{opening}'.join([quoted(each)[1:-1] for each in texts])
        # A record is opened only once it is known to exist.
        due = opening if ("\n" + text).endswith("\n" + opening) else ""
        yield text.removesuffix(due)
