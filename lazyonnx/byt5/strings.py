"""A caller's strings as a stream of documents."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from ..progress import Tally
from .options import Faults, Options
from .sources import CorpusError
from .table import END, PIECE
from .text import MARK_BAD

NAME = "<texts>"


def require_texts(texts: object) -> None:
    """Refuse what can be iterated, but would give characters or column names."""
    if isinstance(texts, str | bytes):
        raise TypeError("texts must be an iterable of str; for one text, pass [text]")
    if isinstance(texts, Mapping) or getattr(texts, "ndim", 1) == 2:
        raise TypeError(f"texts must be one column of strings, not a {type(texts).__name__}")


def encoded(
    texts: Iterable[str], options: Options, faults: Faults, tally: Tally
) -> Iterator[bytes]:
    """The UTF-8 of each string and an `END`, in pieces of bounded size."""
    batch: list[bytes] = []
    size = 0
    for number, text in enumerate(texts):
        try:
            data = text.encode() if len(text) <= PIECE else None
        except (AttributeError, TypeError, UnicodeEncodeError):
            data = None
        if data is not None:
            batch.append(data)
            size += len(data) + 1
            # Counting 8 more for each string bounds the objects that very short ones make.
            if size + 8 * len(batch) < PIECE:
                continue
        yield END.join([*batch, b""])
        tally.add(size - len(batch))
        batch, size = [], 0
        if data is None:
            yield from _unusual(text, number, options, faults, tally)
    yield END.join([*batch, b""])
    tally.add(size - len(batch))


def _unusual(
    text: object, number: int, options: Options, faults: Faults, tally: Tally
) -> Iterator[bytes]:
    """An item that is long, holds a lone surrogate, or is no string."""
    strict = options.errors == "strict"
    if text is None or (isinstance(text, float) and text != text):  # Arrow's null, and pandas'
        reason = f"item {number} is {text}, not a str"
        if strict:
            raise CorpusError(f"{reason}; drop such items with errors='skip'", NAME)
        faults.drop(options, reason, NAME, None)
        return
    if not isinstance(text, str):
        remedy = "; convert Arrow values with to_pylist()" if hasattr(text, "as_py") else ""
        raise TypeError(f"item {number} of texts is a {type(text).__name__}, not a str{remedy}")
    for at in range(0, len(text), PIECE):
        try:
            data = text[at : at + PIECE].encode("utf-8", "strict" if strict else MARK_BAD)
        except UnicodeEncodeError:
            reason = f"item {number} holds a lone surrogate; mend it, or pass errors='replace'"
            raise CorpusError(reason, NAME) from None
        tally.add(len(data))
        yield data
    yield END
