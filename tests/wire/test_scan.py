"""The bulk decoders against the plain ones."""

import random
import tracemalloc
from array import array

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx.ir.proto import source
from lazyonnx.wire import bulk, lists, scalars, scan
from tests import samples
from tests.assemble import attribute, model, nested, node, number, single, varint


def random_text(rng):
    size = rng.choice([0, 1, 5, 10, 10, 40, 130, 130, 17_000 * (rng.random() < 0.05)])
    return bytes(rng.choices(rng.choice([b"abc/_", b"\n\n\x12", b"a\0\xc3\xa9\xff"]), k=size))


def random_node(rng):
    count = rng.choice([0, 1, 2, 2, 3, 60 * (rng.random() < 0.1)])
    fields = [nested(1, random_text(rng)[:200]) for _ in range(count)]
    fields += [
        nested(rng.choice([2, 3, 4, 4, 7]), random_text(rng)) for _ in range(rng.randrange(5))
    ]
    rare = [attribute("a", number(3, -1)), number(4, 300), single(3, 1), nested(300, "x")]
    fields += [field for field in rare if rng.random() < 0.05]
    if rng.random() < 0.1:
        rng.shuffle(fields)
    return nested(1, *fields)


@pytest.mark.parametrize("seed", range(8))
def test_nodes_in_bulk_are_the_nodes_read_singly(monkeypatch, seed):
    rng = random.Random(seed)
    data = model(*(random_node(rng) for _ in range(600)))
    runs, find_run = [], bulk.find_run
    monkeypatch.setattr(bulk, "find_run", lambda *a: runs.append(find_run(*a)) or runs[-1])

    def read():
        graph = lx.decode_model(data).graph
        return samples.contents(graph), graph.op_counts(), graph.nodes[::50]

    in_bulk = read()
    assert any(runs)
    monkeypatch.setattr(scan, "BULK_AFTER", 10**9)
    assert read() == in_bulk


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("bits", [7, 14, 40, 64])
def test_long_lists_of_varints_decode_and_encode(packed, bits):
    rng = random.Random(bits)
    values = [scalars.signed(rng.getrandbits(rng.randint(1, bits))) for _ in range(40_000)]
    tag = b"" if packed else b"\x40"
    encoded = b"".join(tag + varint(value) for value in values)
    assert lists.encode_numbers(array("q", values), tag) == encoded
    data = model(node("Op", attribute("a", nested(8, encoded) if packed else encoded)))
    read = lx.decode_model(data).graph.nodes[0].attributes["a"]
    assert read.numpy().tolist() == list(read.value) == values


def test_long_lists_of_floats_and_strings_decode_and_encode():
    floats, texts = (
        np.arange(5000) / 4,
        [("LEAF", "BRANCH_LEQ", "é", "")[n % 7 % 4] for n in range(5000)],
    )
    fields = (
        attribute("f", *(single(7, value) for value in floats), number(20, 6)),
        attribute("s", *(nested(9, text) for text in texts), number(20, 8)),
    )
    built = lx.Graph(nodes=[lx.Node("Op", attributes={"f": floats, "s": texts})])
    assert lx.encode_model(lx.Model(built, ir_version=8)) == model(node("Op", *fields))
    read = lx.decode_model(model(node("Op", *fields))).graph.nodes[0].attributes
    assert (read["f"].numpy().tolist(), list(read["s"].value)) == (floats.tolist(), texts)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("fault", [b"\xff" * 9 + b"\x02", b"\x80" * 10 + b"\x00"])
def test_a_varint_over_64_bits_is_found_inside_a_long_list(packed, fault):
    tag = b"" if packed else b"\x40"
    encoded = (tag + b"\x01") * 900 + tag + fault + (tag + b"\x01") * 900
    data = model(node("Op", attribute("a", nested(8, encoded) if packed else encoded)))
    with pytest.raises(lx.FormatError, match="over 64 bits") as caught:
        lx.decode_model(data).graph.nodes[0].attributes["a"].numpy()
    assert caught.value.offset == data.index(fault)


@pytest.mark.parametrize(
    ("value", "encoded"),
    [(0, "00"), (300, "ac02"), (-1, "ff" * 9 + "01"), (2**63 - 1, "ff" * 8 + "7f")],
)
def test_known_varints(value, encoded):
    data = bytes.fromhex(encoded)
    assert scalars.varint(value) == data
    assert scalars.read_varint(scalars.Input(data), 0, len(data)) == (value % 2**64, len(data))


@pytest.mark.parametrize("large_file", [0, 1 << 40], ids=["by pread", "through the map"])
def test_hopping_over_large_records_finds_the_names_that_scanning_does(
    tmp_path, monkeypatch, large_file
):
    monkeypatch.setattr(source, "LARGE_FILE", large_file)
    payload, name = nested(9, bytes(70_000)), nested(8, "first")
    tensors = {
        "usual": [number(1, 300), number(2, 1), nested(8, "usual"), payload],
        "padded": [nested(8, "padded"), *[number(2, 1)] * 30, payload],
        "after": [name, payload, nested(8, "after")],
        "twice" * 300: [name, nested(8, "twice" * 300)],
        "long" * 70: [nested(8, "long" * 70), payload],
        "packed": [nested(1, varint(5)), nested(8, "packed"), payload],
        "66": [number(1, 0x42), nested(8, "66"), payload],
        "": [payload],
    }
    records = [nested(5, *fields) for fields in tensors.values()]
    (tmp_path / "m.onnx").write_bytes(model(*records, number(99, 1), *records, node("Op")))
    graph = lx.open(tmp_path / "m.onnx").graph
    assert (
        list(graph.initializers) == [t.name for t in graph.initializers.values()] == [*tensors] * 2
    )
    assert graph.op_counts() == {"Op": 1}


def test_swollen_lengths_in_a_run_allocate_nothing():
    graph = lx.decode_model(model(*[node("Op")] * 30, nested(1, b"\x22\xff\x7f") * 20_000)).graph
    tracemalloc.start()
    with pytest.raises(lx.FormatError, match=r"node\[30\]: field 4 declares 16,383 bytes"):
        graph.op_counts()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 4 << 20
