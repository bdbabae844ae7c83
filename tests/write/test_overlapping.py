"""Writers that overlap end as if one ran after the other, or one is refused."""

import itertools
import os
import threading

import pytest

import lazyonnx as lx
from lazyonnx import edit
from lazyonnx.cli import saving
from tests import needs
from tests.samples import weights_of
from tests.write.test_output import CHANGES, NEW, OLD, save_and_be_killed, start_afresh, which_model


def midway(other):
    """A progress callback that runs another writer once, when most of the weights are written."""
    waiting = [other]

    def progress(done, total):
        if waiting and done > 13000:
            waiting.pop()()

    return progress


@pytest.fixture
def path(tmp_path):
    lx.save(OLD, tmp_path / "m.onnx", weights="external")
    return tmp_path / "m.onnx"


@pytest.mark.parametrize("options", [{"weights": "external"}, {"shard_size": 9000}, {}], ids=str)
def test_a_sibling_that_appears_during_a_save_keeps_its_weights(path, options):
    sibling = path.with_name("s.onnx")

    def make_sibling():
        with lx.open(path) as model:
            lx.save(model, sibling)

    lx.save(NEW, path, progress=midway(make_sibling), **options)
    assert (which_model(path), which_model(sibling)) == ("new", "old")


@pytest.mark.parametrize("change", CHANGES)
def test_of_two_saves_to_one_path_the_later_wins_and_no_file_is_stranded(tmp_path, change):
    path, (first, second) = tmp_path / "m.onnx", CHANGES[change]
    lx.save(NEW, path, progress=midway(lambda: lx.save(OLD, path, **first)), **second)
    used = {t.external_data["location"] for t in lx.open(path).tensors() if t.data_location}
    assert (which_model(path), set(os.listdir(tmp_path))) == ("new", {"m.onnx", *used})


@needs.to_replace_mapped_files
@pytest.mark.parametrize("name", ["m.onnx", "s.onnx"])
def test_a_save_whose_data_is_replaced_meanwhile_is_refused(path, name):
    changed = lx.open(path).replace(metadata={"long": "x" * 20000})
    replace = midway(lambda: lx.save(NEW, path, weights="external"))
    with pytest.raises(lx.SaveError, match="meanwhile"):
        lx.save(changed, path.with_name(name), progress=replace)
    assert which_model(path) == "new"
    assert sorted(os.listdir(path.parent)) == ["m.onnx", "m.onnx.data"]


@needs.to_replace_mapped_files
def test_a_command_does_not_undo_an_edit_that_was_made_after_it_began(path, cli, monkeypatch):
    def overtaken(*arguments, save=saving.write_pending, **options):
        lx.save(edit.set_metadata(lx.open(path), {"first": "1"}), path)
        return save(*arguments, **options)

    monkeypatch.setattr(saving, "write_pending", overtaken)
    status, _, err = cli("edit", path, "-o", path, "--set-metadata", "second=2")
    assert (status, dict(lx.open(path).metadata)) == (2, {"first": "1"})
    assert "another writer" in err


@needs.to_replace_mapped_files
def test_a_reader_beside_two_savers_gets_one_version_or_an_error(path):
    def write(model):
        for _ in range(15):
            lx.save(model, path, weights="external")

    writers = [threading.Thread(target=write, args=[model]) for model in (OLD, NEW)]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        try:
            which_model(path)
        except lx.ExternalDataError as error:
            assert "open it again" in str(error)
    assert which_model(path) and len(os.listdir(path.parent)) == 2


@needs.fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("change", [change for change in CHANGES if change != "shards over shards"])
def test_what_a_kill_leaves_goes_at_the_next_save(tmp_path, change):
    for at in itertools.count(1, 2):
        path = start_afresh(tmp_path, CHANGES[change][0])
        (tmp_path / "m.onnx.7.data").write_bytes(b"somebody else's")
        if not save_and_be_killed(path, CHANGES[change][1], at):
            break
        before = weights_of(lx.open(path))
        lx.save(lx.open(path), path)
        used = {t.external_data["location"] for t in lx.open(path).tensors() if t.data_location}
        assert set(os.listdir(tmp_path)) == {"m.onnx", "m.onnx.7.data", *used}
        assert weights_of(lx.open(path)) == before
