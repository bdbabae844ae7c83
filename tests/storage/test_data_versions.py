"""An open graph gets its own bytes or an error, whatever is swapped under it."""

import os
import time

import pytest

import lazyonnx as lx
from lazyonnx.storage import data_versions
from tests import needs
from tests.assemble import external, initializer, model


def version(folder, data, location="d.bin"):
    (folder / location).parent.mkdir(parents=True, exist_ok=True)
    (folder / location).write_bytes(data)
    (folder / "m.onnx").write_bytes(model(initializer("w", 2, [4], external(location=location))))
    return folder / "m.onnx"


def weights(opened):
    return bytes(opened.graph.initializers["w"].raw())


@pytest.mark.parametrize("location", ["d.bin", "./d.bin", "sub/d.bin"])
@pytest.mark.parametrize(
    "swap", [pytest.param("files", marks=needs.to_replace_mapped_files), "folder"]
)
def test_an_older_version_that_is_moved_into_place_is_noticed(tmp_path, swap, location):
    version(tmp_path / "other", b"1111", location)
    opened = lx.open(version(tmp_path / "live", b"2222", location))
    if swap == "folder":
        os.rename(tmp_path / "live", tmp_path / "retired")
        os.rename(tmp_path / "other", tmp_path / "live")
    else:
        for name in (location, "m.onnx"):
            os.replace(tmp_path / "other" / name, tmp_path / "live" / name)
    with pytest.raises(lx.ExternalDataError, match="open it again"):
        weights(opened)


@pytest.mark.parametrize(("location", "name"), [("d.bin", "d.bin"), ("sub/d.bin", "sub")])
def test_data_that_is_replaced_ahead_of_its_graph_is_noticed(tmp_path, location, name):
    version(tmp_path / "other", b"1111", location)
    opened = lx.open(version(tmp_path, b"2222", location))
    os.rename(tmp_path / name, tmp_path / "retired")
    os.rename(tmp_path / "other" / name, tmp_path / name)
    with pytest.raises(lx.ExternalDataError, match="open it again"):
        weights(opened)


@needs.to_replace_mapped_files
def test_a_swap_in_the_midst_of_opening_is_noticed(tmp_path, monkeypatch):
    version(tmp_path / "other", b"1111")

    def swap_then_list(folder, scandir=os.scandir):
        for name in ("m.onnx", "d.bin"):
            os.replace(tmp_path / "other" / name, tmp_path / name)
        return scandir(folder)

    path = version(tmp_path, b"2222")
    with monkeypatch.context() as patches:
        patches.setattr(os, "scandir", swap_then_list)
        opened = lx.open(path)
    with pytest.raises(lx.ExternalDataError, match="open it again"):
        weights(opened)


@needs.symlinks
def test_a_link_to_the_folder_may_move_on(tmp_path):
    version(tmp_path / "v1", b"1111")
    version(tmp_path / "v2", b"2222")
    (tmp_path / "current").symlink_to("v1")
    opened = lx.open(tmp_path / "current" / "m.onnx")
    (tmp_path / "current").unlink()
    (tmp_path / "current").symlink_to("v2")
    assert weights(opened) == b"1111"


@needs.to_replace_mapped_files
@pytest.mark.parametrize("listed", [0, data_versions.LISTED])
def test_untouched_data_outlives_the_file_of_its_graph(tmp_path, monkeypatch, listed):
    monkeypatch.setattr(data_versions, "LISTED", listed)
    path = version(tmp_path, b"1111")
    time.sleep(0.02)  # file times are as coarse as the kernel's tick
    (tmp_path / "later").touch()
    opened = lx.open(path)
    path.unlink()
    assert weights(opened) == b"1111"


def test_data_may_arrive_after_the_model_is_opened(tmp_path):
    path = version(tmp_path, b"1111")
    (tmp_path / "d.bin").unlink()
    opened = lx.open(path)
    (tmp_path / "d.bin").write_bytes(b"1111")
    assert weights(opened) == b"1111"


@pytest.mark.parametrize("listed", [pytest.param(0, marks=needs.ctime), data_versions.LISTED])
def test_a_file_in_a_subfolder_that_is_replaced_alone_is_noticed(tmp_path, monkeypatch, listed):
    monkeypatch.setattr(data_versions, "LISTED", listed)
    version(tmp_path / "next", b"1111", "sub/d.bin")
    opened = lx.open(version(tmp_path / "live", b"2222", "sub/d.bin"))
    time.sleep(0 if listed else 0.02)  # file times are as coarse as the kernel's tick
    os.replace(tmp_path / "next/sub/d.bin", tmp_path / "live/sub/d.bin")
    with pytest.raises(lx.ExternalDataError, match="open it again"):
        weights(opened)


@needs.symlinks
@pytest.mark.parametrize("shared", [["d.bin"], ["m.onnx"], ["d.bin", "m.onnx"]], ids=str)
def test_files_of_the_hubs_cache_may_lie_in_its_shared_store(tmp_path, shared):
    snapshot, blobs = tmp_path / "repo/snapshots/c", tmp_path / "repo/blobs"
    version(blobs, b"1111")
    snapshot.mkdir(parents=True)
    for name in ("m.onnx", "d.bin"):
        (snapshot / name).symlink_to(f"../../blobs/{name}")
    for name in shared:
        os.renames(blobs / name, tmp_path / "blobs" / name[0] / name)
        (blobs / name).symlink_to(f"../../blobs/{name[0]}/{name}")
    if "d.bin" in shared:
        with pytest.raises(lx.ExternalDataError, match="outside the model's folder"):
            weights(lx.open(snapshot / "m.onnx"))
    (tmp_path / "blobs/.huggingface-shared-blobs").write_text("1\n")
    assert weights(lx.open(snapshot / "m.onnx")) == b"1111"
