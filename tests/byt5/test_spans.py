import collections

import numpy as np
import pytest

from lazyonnx import byt5


@pytest.mark.parametrize(
    ("length", "hidden", "spans"), [(2, 1, 1), (100, 15, 1), (1193, 179, 9), (13_300, 1995, 100)]
)
def test_the_labels_fill_the_masks_of_the_inputs(length, hidden, spans):
    ids = np.arange(1000, 1000 + length, dtype=np.uint16)
    inputs, labels = byt5.corrupt_spans(ids, np.random.default_rng(length))
    masks = list(range(258, 258 - spans, -1))
    assert inputs.dtype == labels.dtype == np.int64
    assert inputs[inputs < 1000].tolist() == labels[labels < 1000].tolist() == [*masks, 1]
    assert (len(inputs), len(labels)) == (length - hidden + spans + 1, hidden + spans + 1)
    assert (inputs[0], inputs[-2], labels[0]) == (1000, masks[-1], 258)
    runs = {run[0]: run[1:] for run in np.split(labels[:-1], np.flatnonzero(labels < 1000)[1:-1])}
    assert all(map(len, runs.values()))
    assert np.hstack([runs.get(each, each) for each in inputs[:-1]]).tolist() == ids.tolist()


def test_every_choice_of_spans_is_equally_likely():
    rng = np.random.default_rng(0)
    draws = (byt5.corrupt_spans(range(8), rng, noise=0.5, mean_span=2)[1] for _ in range(1800))
    counts = collections.Counter(labels.tobytes() for labels in draws)
    assert len(counts) == 3 * 3  # four kept ids in two runs, and four hidden ones in two
    assert all(150 < count < 250 for count in counts.values())


def test_a_seed_gives_the_same_spans_again():
    first, again, other = (byt5.corrupt_spans(range(999), seed)[0].tolist() for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("ids", "options", "cause"),
    [
        ([100], {}, "at least 2"),
        ([100] * 14_000, {}, "100 mask ids"),
        ([[100, 101]], {}, "pass each row"),
        ([100, 101], {"noise": 15}, "noise"),
    ],
    ids=["short", "long", "batch", "percent"],
)
def test_what_cannot_be_corrupted_is_refused(ids, options, cause):
    with pytest.raises(ValueError, match=cause):
        byt5.corrupt_spans(ids, 0, **options)
