"""Span corruption, the task on which ByT5 is pre-trained."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from .table import EOS_ID, Ids, as_ids

_FIRST_MASK = 258
_MASKS = 100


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
