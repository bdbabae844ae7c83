"""JSON Lines: the text of one field of each record."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator

from .options import Faults, Options
from .sources import CorpusError
from .table import END
from .text import MARK_BAD

RECORD_LIMIT = 64 << 20
"""The most bytes of UTF-8 in a record, which is parsed whole."""

DEPTH_LIMIT = 500
"""The most levels in a record. Python's own limit depends on the stack, and so on the worker."""

# No number is used, and int() would refuse one of over 4,300 digits.
_DECODER = json.JSONDecoder(parse_int=float)
_KINDS = {dict: "an object", list: "an array", str: "a string", float: "a number"}


class Records:
    """Reads the records of one source."""

    def __init__(self, name: str, options: Options, faults: Faults) -> None:
        self._name = name
        self._field = "text" if options.field is None else options.field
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
                self._refuse(
                    f"the record is over the limit of {RECORD_LIMIT >> 20} MiB; "
                    "store a text this long as a plain file and use --split file",
                    self._lines_done + 1,
                )
            if too_long:
                held.clear()
            else:
                held += head
            if newline:
                end = rest.rfind(b"\n") + 1
                held += newline + rest[:end]
                whole = held.decode("utf-8", "surrogateescape").split("\n")[:-1]
                held, too_long = bytearray(rest[end:]), False
                yield self._texts_of(whole)

    def _texts_of(self, lines: list[str]) -> bytes:
        # The usual record takes half the time of json.loads this way. Any other, good or bad,
        # is read again by _text_of.
        parse, field = _DECODER.raw_decode, self._field
        texts = []
        for number, line in enumerate(lines, self._lines_done + 1):
            try:
                record, end = parse(line)
                if end == len(line) and (end <= 2 * DEPTH_LIMIT or not _too_deep(record)):
                    texts.append(record[field].encode())
                    continue
            except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
                pass
            if (text := self._text_of(line, number)) is not None:
                texts.append(text)
        self._lines_done += len(lines)
        return END.join([*texts, b""])

    def _text_of(self, line: str, number: int) -> bytes | None:
        line = line.removeprefix("\ufeff")  # files that were joined with cat keep their BOMs
        if not line.strip():
            return None
        try:
            text = _field_of(line, self._field)
            return text.encode("utf-8", "strict" if self._strict else MARK_BAD)
        except UnicodeEncodeError as error:
            reason = (
                f"the text holds the lone surrogate \\u{ord(error.object[error.start]):04x}; "
                "mend it, or go on with --errors replace"
            )
        except ValueError as error:
            reason = str(error)
        self._refuse(reason, number)
        return None

    def _refuse(self, reason: str, number: int) -> None:
        if self._strict:
            reason += ", or drop such records with --errors skip"
            raise CorpusError(reason, self._name, number)
        self._faults.skipped += 1


def _field_of(line: str, field: str) -> str:
    """The text of a record, or a ValueError with the cause and the remedy."""
    try:
        record = _DECODER.decode(line)
        too_deep = _too_deep(record)
    except json.JSONDecodeError as error:
        remedy = "write one whole object on each line"
        if line[: error.pos].endswith("\r"):
            remedy = "a lone CR does not end a line, so save the file with LF or CRLF"
        elif line.lstrip().startswith("["):
            remedy = f"an array of records is not JSON Lines, so {remedy}"
        cause = error.msg.removesuffix(" at")
        raise ValueError(f"bad JSON at column {error.colno} ({cause}); {remedy}") from None
    except RecursionError:
        too_deep = True
    if too_deep:
        raise ValueError(f"the JSON is nested more than {DEPTH_LIMIT} deep; flatten it")
    if not isinstance(record, dict):
        raise ValueError(f"the record is {_kind(record)}; write one object on each line")
    if field not in record:
        names = ", ".join(repr(name[:40]) for name in list(record)[:10]) or "none"
        raise ValueError(f"no field {field!r} (the record has {names}); choose one with --field")
    text = record[field]
    if not isinstance(text, str):
        raise ValueError(
            f"field {field!r} is {_kind(text)}, not a string; choose another with --field"
        )
    return text


def _too_deep(record: object) -> bool:
    level = [record] if isinstance(record, dict | list) else []
    for _ in range(DEPTH_LIMIT):
        inside = (each.values() if isinstance(each, dict) else each for each in level)
        level = [value for values in inside for value in values if type(value) in (dict, list)]
        if not level:
            return False
    return True


def _kind(value: object) -> str:
    return _KINDS.get(type(value)) or json.dumps(value)
