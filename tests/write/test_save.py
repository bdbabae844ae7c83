import os
import shutil

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx.write import sink
from tests import samples
from tests.assemble import external, initializer, model, nested
from tests.samples import weights_of

LAYOUTS = {
    "auto": {},
    "aligned": {"align": True},
    "unaligned": {"align": False},
    "inline": {"weights": "inline"},
    "external": {"weights": "external"},
    "sharded": {"shard_size": 9000},
}


def names(folder):
    return sorted(os.listdir(folder))


def outside(path):
    return [tensor for tensor in lx.open(path).tensors() if tensor.data_location]


@pytest.fixture
def saved(tmp_path):
    """A model with external data."""
    lx.save(samples.runnable(), tmp_path / "m.onnx", weights="external")
    return tmp_path / "m.onnx"


def test_a_real_model_is_saved_in_its_own_folder_byte_for_byte(corpus_model, tmp_path):
    lx.save(lx.open(shutil.copy(corpus_model, tmp_path / "a.onnx")), tmp_path / "b.onnx")
    assert (tmp_path / "b.onnx").read_bytes() == corpus_model.read_bytes()


@pytest.mark.parametrize("second", LAYOUTS)
@pytest.mark.parametrize("first", ["unaligned", "external", "sharded"])
def test_any_layout_becomes_any_other_in_place(tmp_path, first, second):
    path = tmp_path / "m.onnx"
    lx.save(samples.runnable(), path, **LAYOUTS[first])
    lx.save(lx.open(path), path, **LAYOUTS[second])
    assert weights_of(lx.open(path)) == weights_of(samples.runnable())
    assert names(tmp_path) == sorted(
        {"m.onnx", *(t.external_data["location"] for t in outside(path))}
    )


@pytest.mark.parametrize("layout", LAYOUTS)
def test_the_peers_accept_each_layout_and_give_the_same_outputs(onnx, run_model, saved, layout):
    expected = run_model(lx.encode_model(samples.runnable()), samples.X)
    for source in (samples.runnable(), lx.open(saved)):
        lx.save(source, saved.parent / "out.onnx", **LAYOUTS[layout])
        onnx.checker.check_model(saved.parent / "out.onnx")
        np.testing.assert_array_equal(run_model(saved.parent / "out.onnx", samples.X), expected)


def test_weights_go_outside_from_everywhere_and_small_tensors_stay(saved):
    assert [tensor.name for tensor in outside(saved)] == ["plain", "typed", "", "no", "yes", ""]
    assert names(saved.parent) == ["m.onnx", "m.onnx.data"]


@pytest.mark.parametrize("name_length", range(1, 66, 3))
def test_inline_weights_are_aligned_whatever_comes_before(tmp_path, name_length):
    built = samples.runnable().replace(producer_name="p" * name_length)
    lx.save(built, tmp_path / "a.onnx")
    lx.save(lx.decode_model(lx.encode_model(built)), tmp_path / "b.onnx", align=True)
    lx.save(lx.open(tmp_path / "b.onnx"), tmp_path / "c.onnx", align=True)
    for name in ("a.onnx", "b.onnx"):
        large = [t for t in lx.open(tmp_path / name).tensors() if t.nbytes >= 1024]
        assert [tensor.numpy().ctypes.data % 64 for tensor in large] == [0] * 6
    assert (tmp_path / "c.onnx").read_bytes() == (tmp_path / "b.onnx").read_bytes()


def test_external_tensors_start_on_their_boundaries(tmp_path):
    sizes = {"a": 1025, "b": 1 << 20, "c": 1027, "d": 1030}
    graph = lx.Graph(initializers={name: np.ones(size, np.uint8) for name, size in sizes.items()})
    lx.save(lx.Model(graph), tmp_path / "m.onnx", weights="external")
    offsets = [int(tensor.external_data["offset"]) for tensor in outside(tmp_path / "m.onnx")]
    assert offsets == [0, 65536, 65536 + 2**20, 65536 + 2**20 + 1088]


def test_shards_are_no_larger_than_asked(tmp_path):
    lx.save(samples.runnable(), tmp_path / "m.onnx", shard_size=9000)
    sizes = {path.name: path.stat().st_size for path in tmp_path.glob("*.data")}
    assert sizes == dict.fromkeys(["m.onnx.data", "m.onnx.2.data", "m.onnx.3.data"], 8192)


def test_saving_in_its_own_folder_leaves_the_data_untouched(saved):
    before = os.stat(f"{saved}.data")
    for name in ("m.onnx", "other.onnx"):
        lx.save(lx.open(saved).replace(doc_string=name), saved.parent / name)
    after = os.stat(f"{saved}.data")
    assert (before.st_ino, before.st_mtime_ns) == (after.st_ino, after.st_mtime_ns)
    assert names(saved.parent) == ["m.onnx", "m.onnx.data", "other.onnx"]


def test_saving_in_another_folder_brings_the_data_along(saved):
    folder = saved.parent / "elsewhere"
    folder.mkdir()
    for _ in range(2):
        lx.save(lx.open(saved), folder / "n.onnx")
    assert names(folder) == ["n.onnx", "n.onnx.data"]
    assert (folder / "n.onnx.data").read_bytes() == (saved.parent / "m.onnx.data").read_bytes()
    assert weights_of(lx.open(folder / "n.onnx")) == weights_of(samples.runnable())


def test_repacking_merges_files_drops_dead_bytes_and_keeps_tied_weights_tied(tmp_path):
    for at in range(200):
        (tmp_path / f"{at}.bin").write_bytes(b"dead" + bytes([at]) * 1024)
    places = (external(location=f"{at % 200}.bin", offset=4) for at in range(201))
    data = model(*(initializer(str(at), 2, [1024], place) for at, place in enumerate(places)))
    (tmp_path / "a.onnx").write_bytes(data)
    lx.save(lx.open(tmp_path / "a.onnx"), tmp_path / "b.onnx", align=True)
    assert (tmp_path / "b.onnx.data").stat().st_size == 200 * 1024
    assert weights_of(lx.open(tmp_path / "b.onnx")) == weights_of(lx.open(tmp_path / "a.onnx"))


def test_faulty_and_unknown_tensors_survive_a_repack(tmp_path):
    faulty = initializer("short", 1, [1000], nested(9, bytes(2000)))
    future = initializer("future", 99, [5], nested(9, b"x" * 2000))
    lx.save(lx.decode_model(model(faulty, future)), tmp_path / "a.onnx", weights="external")
    assert faulty in (tmp_path / "a.onnx").read_bytes()
    assert (tmp_path / "a.onnx.data").read_bytes() == b"x" * 2000
    lx.save(lx.open(tmp_path / "a.onnx"), tmp_path / "b.onnx", weights="inline")
    assert lx.open(tmp_path / "b.onnx").graph.initializers["future"].raw_data == b"x" * 2000


@pytest.mark.parametrize("limit", range(3000, 27000, 1500))
@pytest.mark.parametrize("viewed", [False, True])
def test_no_file_passes_the_size_limit(tmp_path, monkeypatch, limit, viewed):
    source = samples.runnable().replace(metadata={"tail": "x" * 900})
    source = lx.decode_model(lx.encode_model(source)) if viewed else source
    monkeypatch.setattr(sink, "SIZE_LIMIT", limit)
    lx.save(source, tmp_path / "m.onnx")
    assert (tmp_path / "m.onnx").stat().st_size <= limit
    assert weights_of(lx.open(tmp_path / "m.onnx")) == weights_of(source)
    assert names(tmp_path) == ["m.onnx", "m.onnx.data"]


def test_what_cannot_fit_is_refused_with_advice(saved, monkeypatch):
    monkeypatch.setattr(sink, "SIZE_LIMIT", 10_000)
    for source in (samples.runnable(), lx.open(saved)):
        with pytest.raises(lx.SaveError, match=r'2 GiB; use weights="auto" or "external"'):
            lx.save(source, saved.parent / "out.onnx", weights="inline")
    with pytest.raises(lx.SaveError, match="use save"):
        lx.encode_model(samples.runnable())
    with pytest.raises(lx.SaveError, match="cannot go to a data file"):
        lx.save(samples.runnable().replace(doc_string="x" * 10_000), saved.parent / "out.onnx")
    assert names(saved.parent) == ["m.onnx", "m.onnx.data"]


def test_a_lone_tensor_takes_its_external_data_with_it(saved):
    tensor = lx.open(saved).graph.initializers["plain"]
    lx.save_tensor(tensor, saved.parent / "t.pb")
    assert lx.open_tensor(saved.parent / "t.pb") == samples.runnable().graph.initializers["plain"]


def test_progress_counts_up_to_the_total(saved):
    calls = []
    lx.save(lx.open(saved), saved, align=True, progress=lambda *call: calls.append(call))
    assert calls == sorted(calls) and calls[-1][0] == pytest.approx(calls[0][1], rel=0.01)


@pytest.mark.parametrize(
    "options",
    [
        {"weights": "outside"},
        {"align": 48},
        {"shard_size": 0},
        {"weights": "inline", "shard_size": 9},
    ],
)
def test_wrong_options_are_refused(tmp_path, options):
    with pytest.raises(ValueError, match=r"weights|align"):
        lx.save(samples.runnable(), tmp_path / "m.onnx", **options)
    assert names(tmp_path) == []
