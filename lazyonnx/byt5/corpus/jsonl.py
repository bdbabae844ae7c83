"""JSON Lines: the text of one field, or two, of each record.

    {"id": 7, "messages": [{"content": "hi"}, {"content": "yes"}]}

With the field `messages.0.content` this gives `hi END`. With the target field
`messages.1.content` too, it gives `hi SIDE yes END`.
"""

from __future__ import annotations

import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..codec import END, SIDE
from .options import Faults, ReadOptions
from .utf8 import MARK_BAD

RECORD_LIMIT = 64 << 20
"""The most bytes of UTF-8 in a record, which is parsed whole."""

DEPTH_LIMIT = 500
"""The most levels in a record. Python's own limit depends on the stack, and so on the worker."""

# No number is used, and int() would refuse one of over 4,300 digits.
_DECODER = json.JSONDecoder(parse_int=float)
_POSITION = re.compile("-?[0-9]{1,9}")
_KINDS = {dict: "an object", list: "an array", str: "a string", float: "a number"}


class JsonLinesReader:
    """Reads the records of one source."""

    def __init__(self, name: str, options: ReadOptions, faults: Faults) -> None:
        self._name = name
        self._options = options
        self._fields = options.fields
        self._strict = options.errors == "strict"
        self._faults = faults
        self._lines_done = 0

    def texts(self, lines: Iterable[bytes]) -> Iterator[bytes]:
        """The text of each record and an `END`, from pieces of lines that all end in LF."""
        held = bytearray()
        too_long = False
        for piece in lines:
            head, newline, rest = piece.partition(b"\n")
            if not too_long and len(held) + len(head) > RECORD_LIMIT:
                too_long = True
                self._refuse(over_limit("record"), self._lines_done + 1)
            if too_long:
                held.clear()
            else:
                held += head
            if newline:
                end = rest.rfind(b"\n") + 1
                whole = b"".join((held, newline, memoryview(rest)[:end]))
                held, too_long = bytearray(rest[end:]), False
                yield self._read_block(whole)

    def _read_block(self, lines: bytes) -> bytes:
        # This loop bounds the speed of JSON Lines, so it takes only the usual record. Any other,
        # good or bad, is read again by _read_any_line, which gives the same text.
        parse, field = _DECODER.raw_decode, self._fields[0]
        is_one_key = len(self._fields) == 1 and "." not in field
        # UTF-8 passes through the parser unchanged as Latin-1, for which decoding and encoding are
        # plain copies. Only a \u escape makes a character that is not such a byte.
        as_bytes = all(map(str.isascii, self._fields)) and not _has_unicode_escape(lines)
        encoding = "latin-1" if as_bytes else "utf-8"
        texts = []
        number = self._lines_done
        for line in io.BytesIO(lines):
            number += 1
            try:
                text = line.decode(encoding)
                record, end = parse(text)
                if end + 1 == len(text) and type(record) is dict:
                    if is_one_key:
                        found = record[field]
                        # Each level takes two characters, of those that are not in the text.
                        if end - len(found) <= 2 * DEPTH_LIMIT or not _is_too_deep(record):
                            texts.append(found.encode(encoding))
                            continue
                    elif end <= 2 * DEPTH_LIMIT or not _is_too_deep(record):
                        sides = [_find(record, each).encode(encoding) for each in self._fields]
                        texts += self._join_sides(sides)
                        continue
            except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
                pass
            texts += self._read_any_line(line[:-1].decode("utf-8", "surrogateescape"), number)
        self._lines_done = number
        return END.join([*texts, b""])

    def _read_any_line(self, line: str, number: int) -> list[bytes]:
        line = line.removeprefix("\ufeff")  # files that were joined with cat keep their BOMs
        if not line.strip():
            return []
        try:
            record, errors = _parse_record(line), "strict" if self._strict else MARK_BAD
            fields = zip(self._fields, ("field", "target_field"), strict=False)
            return self._join_sides(
                [_find_text(record, *each).encode("utf-8", errors) for each in fields]
            )
        except UnicodeEncodeError as error:
            reason = (
                f"the text holds the lone surrogate \\u{ord(error.object[error.start]):04x}; "
                'mend it, or go on with errors="replace"'
            )
        except ValueError as error:
            reason = str(error)
        self._refuse(reason, number)
        return []

    def _join_sides(self, sides: list[bytes]) -> list[bytes]:
        """The text or the pair as one document, or nothing if it is dropped as empty."""
        return [] if self._faults.drops_as_empty(self._options, sides) else [SIDE.join(sides)]

    def _refuse(self, reason: str, number: int) -> None:
        self._faults.drop(self._options, reason, self._name, number)


def over_limit(what: str) -> str:
    """The message for a record, row or cell that is too long."""
    return (
        f"the {what} is over the limit of {RECORD_LIMIT >> 20} MiB; "
        'store a text this long as a plain file and use split="file"'
    )


def _has_unicode_escape(lines: bytes) -> bool:
    if b"\\u" in lines[:4096]:  # a file of escapes would give too many positions below
        return True
    data = np.frombuffer(lines, np.uint8)  # several times faster than `in` for two bytes
    return bool((data[np.flatnonzero(data[:-1] == ord("\\")) + 1] == ord("u")).any())


def _parse_record(line: str) -> dict[str, object]:
    """The record on a line, or a ValueError with the cause and the remedy."""
    try:
        record = _DECODER.decode(line)
        too_deep = _is_too_deep(record)
    except json.JSONDecodeError as error:
        remedy = "write one whole object on each line"
        if line[: error.pos].endswith("\r"):
            remedy = "a lone CR does not end a line, so save the file with LF or CRLF"
        cause = error.msg.removesuffix(" at")
        raise ValueError(f"bad JSON at column {error.colno} ({cause}); {remedy}") from None
    except RecursionError:
        too_deep = True
    if too_deep:
        raise ValueError(f"the JSON is nested more than {DEPTH_LIMIT} deep; flatten it")
    if not isinstance(record, dict):
        raise ValueError(f"the record is {_kind(record)}; write one object on each line")
    return record


def _find_text(record: dict[str, object], field: str, keyword: str) -> str:
    """The text of a field, or a ValueError with the cause and the remedy."""
    try:
        text = _find(record, field)
    except KeyError:
        names = ", ".join(repr(name[:40]) for name in itertools.islice(_list_fields(record), 10))
        raise ValueError(
            f"no field {field!r} (the record has {names or 'none'}); choose one with {keyword}="
        ) from None
    if not isinstance(text, str):
        choice = f"another with {keyword}="
        if isinstance(text, dict | list) and text:
            first = next(iter(text))[:40] if isinstance(text, dict) else 0
            inner = f"{field}.{first}"
            choice = f"one inside it, as in {keyword}={inner!r}"
        raise ValueError(f"field {field!r} is {_kind(text)}, not a string; choose {choice}")
    return text


def _find(record: Any, field: str) -> Any:
    """The value of "a.b": that of this very key if there is one, or else of "b" inside "a".

    The keys of a list are its positions: from 0, or back from -1.
    """
    if type(record) is list:
        position = field.partition(".")[0]
        if not _POSITION.fullmatch(position) or not -len(record) <= int(position) < len(record):
            raise KeyError(field)
        record = {position: record[int(position)]}
    if field in record:
        return record[field]
    dot = len(field)
    while (dot := field.rfind(".", 0, dot)) >= 0:
        inner = record.get(field[:dot])
        if type(inner) in (dict, list):
            try:
                return _find(inner, field[dot + 1 :])
            except KeyError:
                continue
    raise KeyError(field)


def _list_fields(record: dict[str, object]) -> Iterator[str]:
    """The fields to choose from, down to one level inside."""
    for key, value in record.items():
        if isinstance(value, dict) and value:
            yield from (f"{key}.{inner}" for inner in value)
        else:
            yield key


def _is_too_deep(record: object) -> bool:
    level: list[Any] = [record] if type(record) in (dict, list) else []
    for _ in range(DEPTH_LIMIT):
        level = [
            value
            for each in level
            for value in (each.values() if type(each) is dict else each)
            if type(value) in (dict, list)
        ]
        if not level:
            return False
    return True


def _kind(value: object) -> str:
    return _KINDS.get(type(value)) or json.dumps(value)
