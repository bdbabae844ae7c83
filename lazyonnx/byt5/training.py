"""Ids as a model takes them: padded batches, fixed-length windows and corrupted spans."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from .codec import BYTE_OFFSET, END, EOS_ID, PAD_ID, IdArray, Ids, as_ids, byte_ids, id_slices, utf8

# ByT5 reuses its last byte ids as the masks of corrupted spans.
_FIRST_MASK = 258
_MASKS = 100


def encode_batch(
    texts: Iterable[str],
    max_length: int | None = None,
    *,
    padding: Literal["longest", "max_length"] = "longest",
) -> dict[str, NDArray[np.int64]]:
    """Return `input_ids` and `attention_mask` for `texts`: int64, a row each, padded on the right.

    A text of more than `max_length` ids is cut between characters and keeps its EOS. Rows are as
    wide as the longest one, or with `padding="max_length"` always that wide. Raises ValueError if
    `max_length` is then missing, or if it is below 1.

    >>> byt5.encode_batch(["hi", "h"])["input_ids"].tolist()
    [[107, 108, 1], [107, 1, 0]]
    """
    if isinstance(texts, str):
        raise TypeError("texts must be a list of str; for one text, pass [text]")
    _check_width(max_length, padding)
    rows = [_encode_row(text, max_length) for text in texts]
    return _stack(byte_ids(b"".join(rows)), list(map(len, rows)), max_length, padding)


def pad(
    documents: Iterable[Ids],
    max_length: int | None = None,
    *,
    padding: Literal["longest", "max_length"] = "longest",
) -> dict[str, NDArray[np.int64]]:
    """Return what `encode_batch` does, for `documents` that are ids already.

    It serves as a data loader's `collate_fn`. `max_length` and `padding` are as for `encode_batch`.

    >>> byt5.pad([[107, 108, 1], [107, 1]])["attention_mask"].tolist()
    [[1, 1, 1], [1, 1, 0]]
    """
    _check_width(max_length, padding)
    rows = [_truncate(ids, max_length) for ids in documents]
    joined = np.concatenate(rows, dtype=np.int64) if rows else np.empty(0, np.int64)
    return _stack(joined, list(map(len, rows)), max_length, padding)


def _check_width(max_length: int | None, padding: str) -> None:
    if max_length is not None and max_length < 1:
        raise ValueError(f"max_length must be at least 1, to hold the EOS, not {max_length}")
    if padding not in ("longest", "max_length"):
        raise ValueError(f"padding must be 'longest' or 'max_length', not {padding!r}")
    if padding == "max_length" and max_length is None:
        raise ValueError("padding='max_length' needs a max_length")


def _stack(
    joined: IdArray, lengths: list[int], max_length: int | None, padding: str
) -> dict[str, NDArray[np.int64]]:
    """A batch from the ids of its rows, laid end to end."""
    width = max_length if max_length and padding == "max_length" else max(lengths, default=0)
    mask = np.arange(width) < np.array(lengths, np.int64)[:, None]
    ids = np.full(mask.shape, PAD_ID, np.int64)
    ids[mask] = joined
    return {"input_ids": ids, "attention_mask": mask.astype(np.int64)}


def _truncate(document: Ids, max_length: int | None) -> IdArray:
    if np.ndim(document) == 0:
        raise TypeError("documents must be a list of sequences of ids; for one, pass [ids]")
    ids = as_ids(document)
    if max_length is None or len(ids) <= max_length:
        return ids
    end = max_length - 1
    while end and 0x80 <= int(ids[end]) - BYTE_OFFSET < 0xC0:  # a continuation byte
        end -= 1
    return np.append(ids[:end].astype(np.int64), EOS_ID)


def _encode_row(text: str, max_length: int | None) -> bytes:
    data = utf8(text, max_length)
    if max_length is None or len(data) < max_length:
        return data + END
    end = max_length - 1
    while data[end] & 0xC0 == 0x80:  # a continuation byte
        end -= 1
    return data[:end] + END


def windows(
    id_pieces: Iterable[Ids | int],
    length: int,
    *,
    stride: int | None = None,
    drop_last: bool = False,
) -> Iterator[NDArray[np.int64]]:
    """Yield new int64 arrays of `length` ids from `id_pieces`, a stream of ids or one long array.

    A window starts every `stride` ids, by default where the one before it ends. Ids that no full
    window holds go in a last one that is padded with PAD, unless `drop_last` is set. Raises
    ValueError unless 1 <= stride <= length.

    >>> [window.tolist() for window in byt5.windows(byt5.encode("hi"), 2)]
    [[107, 108], [1, 0]]
    """
    return _windows(id_pieces, length, check_stride(length, stride), drop_last)


def check_stride(length: int, stride: int | None) -> int:
    """The step between windows of `length` ids."""
    stride = length if stride is None else stride
    if not 1 <= stride <= length:
        raise ValueError(f"need 1 <= stride <= length, not stride {stride} and length {length}")
    return stride


def _windows(
    id_pieces: Iterable[Ids | int], length: int, stride: int, drop_last: bool
) -> Iterator[NDArray[np.int64]]:
    overlap = length - stride
    window = np.full(length, PAD_ID, np.int64)
    filled = repeated = 0
    for ids in id_slices(id_pieces):
        while len(ids):
            taken, ids = ids[: length - filled], ids[length - filled :]
            window[filled : filled + len(taken)] = taken
            filled += len(taken)
            if filled == length:
                full, window = window, np.full(length, PAD_ID, np.int64)
                window[:overlap] = full[stride:]
                filled = repeated = overlap
                yield full
    if filled > repeated and not drop_last:
        yield window


def corrupt_spans(
    ids: Ids,
    rng: np.random.Generator | int | None,
    *,
    noise: float = 0.15,
    mean_span: float = 20,
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Hide random spans of `ids`, and return the `inputs` and `labels` for pre-training.

    `rng` is a numpy Generator, or a seed for one. The fraction `noise` of the ids is hidden, in
    spans of `mean_span` ids on average. In the inputs one mask id stands for each span: 258, then
    257, and so on. The labels are each mask id followed by what it hides. An EOS is added to
    both. Their lengths depend only on that of `ids`, so equal windows make a batch.

    Raises ValueError for fewer than 2 ids, or for more spans than the 100 mask ids.

    >>> inputs, labels = byt5.corrupt_spans(np.full(1193, 100), np.random.default_rng(0))
    >>> len(inputs), len(labels), int(labels[0])
    (1024, 189, 258)
    """
    tokens = as_ids(ids).astype(np.int64)
    if not 0 < noise < 1 or not mean_span >= 1:
        raise ValueError(f"need 0 < noise < 1 and mean_span >= 1, not {noise} and {mean_span}")
    if len(tokens) < 2:
        raise ValueError(f"need at least 2 ids, one to keep and one to hide, not {len(tokens)}")
    hidden = min(max(round(len(tokens) * noise), 1), len(tokens) - 1)
    kept = len(tokens) - hidden
    spans = min(max(round(hidden / mean_span), 1), kept)
    if spans > _MASKS:
        raise ValueError(
            f"{len(tokens):,} ids make {spans:,} spans, and there are {_MASKS} mask ids; "
            "cut the ids into shorter windows"
        )
    generator = np.random.default_rng(rng)
    kept_bounds, hidden_bounds = (_bounds(count, spans, generator) for count in (kept, hidden))
    # Kept and hidden runs take turns, and a kept one comes first.
    lengths = np.column_stack((np.diff(kept_bounds), np.diff(hidden_bounds))).ravel()
    is_hidden = np.repeat(np.tile([False, True], spans), lengths)
    masks = _FIRST_MASK - np.arange(spans)
    inputs = np.insert(tokens[~is_hidden], kept_bounds[1:], masks)
    labels = np.insert(tokens[is_hidden], hidden_bounds[:-1], masks)
    return np.append(inputs, EOS_ID), np.append(labels, EOS_ID)


def _bounds(count: int, runs: int, generator: np.random.Generator) -> NDArray[np.int64]:
    """The bounds of `runs` runs that share `count` items. None is empty, and all cuts are alike."""
    cuts = np.sort(generator.choice(count - 1, runs - 1, replace=False)) + 1
    return np.concatenate(([0], cuts, [count]), dtype=np.int64)
