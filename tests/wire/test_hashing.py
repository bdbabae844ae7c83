import random

import numpy as np
import pytest

from lazyonnx.wire import hashing


@pytest.mark.parametrize("collide", [False, True])
def test_strings_get_one_id_each_even_if_all_hashes_are_equal(monkeypatch, collide):
    if collide:
        monkeypatch.setattr(hashing, "_WORD_FACTORS", hashing._WORD_FACTORS * 0)
        monkeypatch.setattr(hashing, "_HIGH_FACTORS", hashing._HIGH_FACTORS * 0)
        monkeypatch.setattr(hashing, "_HALF_WORD_FACTORS", [0] * 64)
    chance, names, ids = random.Random(0), hashing.HashedNames(), {"": 0}
    sizes = [0, 1, 2, 7, 8, 9, 40, 255, 256, 257, 600]
    pool = [
        bytes(chance.choices(b"\0a\xff", k=chance.choice(sizes)))
        for _ in range(200 if collide else 5000)
    ]
    for _ in range(8):
        batch = chance.choices(pool, k=len(pool) // 2)
        ends = np.cumsum([len(each) for each in batch])
        found = names.add_spans(b"".join(batch), np.append(0, ends[:-1]), ends).tolist()
        for data, number in zip(batch, found, strict=True):
            text = data.decode(errors="surrogateescape")
            assert ids.setdefault(text, number) == number == names.find(text) == names.add(text)
    assert {text: number for number, text in enumerate(names)} == ids
    assert names.find("absent") is None
