"""Nothing lost: whatever stops a save, the destination is one whole model."""

import errno
import itertools
import os
import shutil
import signal
import stat
import subprocess
import sys
import time

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx.storage.output.atomic_file import AtomicFile
from tests import needs, samples
from tests.samples import weights_of

STEPS = [(AtomicFile, "write"), (os, "fsync"), (os, "replace"), (os, "link"), (os, "unlink")]
OLD, NEW = samples.runnable(0), samples.runnable(1).replace(doc_string="new")
CHANGES = {
    "inline over inline": ({}, {}),
    "external over inline": ({}, {"weights": "external"}),
    "external over external": ({"weights": "external"}, {"weights": "external"}),
    "shards over shards": ({"shard_size": 13000}, {"shard_size": 9000}),
    "inline over external": ({"weights": "external"}, {}),
}


def interfere(patch, at, act):
    """Call `act` just before or just after the file operation numbered `at // 2`."""
    moments = itertools.count()

    def wrap(real):
        def step(*arguments):
            if next(moments) == at:
                act()
            result = real(*arguments)
            if next(moments) == at:
                act()
            return result

        return step

    for owner, name in STEPS:
        patch(owner, name, wrap(getattr(owner, name)))
    return moments


def save_and_be_killed(path, options, at):
    """Save in a child process. False if it finished before the moment `at`."""
    if (child := os.fork()) == 0:
        try:
            interfere(setattr, at, lambda: os.kill(os.getpid(), signal.SIGKILL))
            lx.save(NEW, path, **options)
        finally:
            os._exit(0)
    return os.WIFSIGNALED(os.waitpid(child, 0)[1])


def which_model(path):
    with lx.open(path) as found:
        assert weights_of(found) == weights_of(NEW if found.doc_string else OLD)
        return found.doc_string or "old"


def start_afresh(folder, options):
    shutil.rmtree(folder)
    folder.mkdir()
    lx.save(OLD, folder / "m.onnx", **options)
    return folder / "m.onnx"


@pytest.mark.parametrize(
    "error", [OSError(errno.ENOSPC, "No space"), KeyboardInterrupt()], ids=repr
)
@pytest.mark.parametrize("change", CHANGES)
def test_an_error_at_any_step_leaves_one_whole_model(tmp_path, monkeypatch, change, error):
    def fail():
        raise error

    outcomes = []
    for at in itertools.count():
        path = start_afresh(tmp_path, CHANGES[change][0])
        before = sorted(os.listdir(tmp_path))
        with monkeypatch.context() as patches:
            moments = interfere(patches.setattr, at, fail)
            try:
                lx.save(NEW, path, **CHANGES[change][1])
            except type(error):
                pass
            else:
                if next(moments) <= at:
                    break
        outcomes.append(which_model(path))
        if outcomes[-1] == "old":
            assert sorted(os.listdir(tmp_path)) == before
    assert set(outcomes) == {"old", "new"}


@needs.fork
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("change", CHANGES)
def test_a_kill_at_any_step_leaves_one_whole_model(tmp_path, change):
    outcomes = []
    for at in itertools.count():
        path = start_afresh(tmp_path, CHANGES[change][0])
        killed = save_and_be_killed(path, CHANGES[change][1], at)
        outcomes.append(which_model(path))
        if not killed:
            break
    assert (outcomes[0], outcomes[-1]) == ("old", "new")


@needs.rlimits
def test_a_real_write_error_leaves_the_old_model_and_no_litter(tmp_path):
    lx.save(OLD, tmp_path / "m.onnx")
    script = """if True:
        import resource, sys
        from lazyonnx.cli.main import main
        resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000))
        sys.exit(main(["repack", sys.argv[1], "-o", sys.argv[1], "--weights", "external"]))
    """
    done = subprocess.run([sys.executable, "-Bc", script, tmp_path / "m.onnx"], capture_output=True)
    assert (done.returncode, done.stderr.count(b"\n")) == (2, 1)
    assert (os.listdir(tmp_path), which_model(tmp_path / "m.onnx")) == (["m.onnx"], "old")


@pytest.mark.parametrize(
    "weights", [pytest.param("inline", marks=needs.to_replace_mapped_files), "external"]
)
def test_arrays_taken_before_saving_over_their_file_stay_right(tmp_path, weights):
    lx.save(OLD, tmp_path / "m.onnx", weights=weights)
    array = lx.open(tmp_path / "m.onnx").graph.initializers["plain"].numpy()
    lx.save(NEW, tmp_path / "m.onnx", weights=weights)
    assert which_model(tmp_path / "m.onnx") == "new"
    np.testing.assert_array_equal(array, OLD.graph.initializers["plain"].numpy())


@needs.to_replace_mapped_files
def test_an_open_graph_is_never_given_the_weights_that_replaced_its_own(tmp_path):
    lx.save(OLD, tmp_path / "m.onnx", weights="external")
    opened = lx.open(tmp_path / "m.onnx")
    time.sleep(0.02)  # file times are as coarse as the kernel's tick
    lx.save(NEW, tmp_path / "m.onnx", weights="external")
    with pytest.raises(lx.ExternalDataError, match="replaced after the model was opened"):
        opened.graph.initializers["plain"].numpy()


@pytest.mark.parametrize("share", [shutil.copy, os.rename])
@pytest.mark.parametrize("weights", ["inline", "external"])
def test_a_data_file_that_another_model_needs_is_left_alone(tmp_path, share, weights):
    lx.save(OLD, tmp_path / "m.onnx", weights="external")
    share(tmp_path / "m.onnx", tmp_path / "backup.pb")
    lx.save(NEW, tmp_path / "m.onnx", weights=weights)
    assert (which_model(tmp_path / "m.onnx"), which_model(tmp_path / "backup.pb")) == (
        "new",
        "old",
    )


def test_a_model_is_not_written_over_a_data_file(tmp_path):
    lx.save(OLD, tmp_path / "m.onnx", weights="external")
    for source in (lx.open(tmp_path / "m.onnx"), NEW):
        with pytest.raises(lx.SaveError, match="holds the data of"):
            lx.save(source, tmp_path / "m.onnx.data")
    assert which_model(tmp_path / "m.onnx") == "old"


def test_without_hard_links_the_data_keeps_an_interim_name(tmp_path, monkeypatch):
    def refuse(*arguments):
        raise PermissionError

    lx.save(OLD, tmp_path / "m.onnx", weights="external")
    monkeypatch.setattr(os, "link", refuse)
    lx.save(NEW, tmp_path / "m.onnx", weights="external")
    assert (which_model(tmp_path / "m.onnx"), len(os.listdir(tmp_path))) == ("new", 2)


@pytest.mark.parametrize("link", [pytest.param(os.symlink, marks=needs.symlinks), os.link])
def test_nothing_is_written_through_a_link(tmp_path, link):
    (tmp_path / "blob").write_bytes(b"intact")
    link(tmp_path / "blob", tmp_path / "m.onnx")
    link(tmp_path / "blob", tmp_path / "m.onnx.data")
    lx.save(NEW, tmp_path / "m.onnx", weights="external")
    assert ((tmp_path / "blob").read_bytes(), which_model(tmp_path / "m.onnx")) == (
        b"intact",
        "new",
    )


@needs.modes
def test_permissions_follow_the_umask_or_the_replaced_file(tmp_path):
    def modes():
        return [stat.S_IMODE(path.stat().st_mode) for path in sorted(tmp_path.iterdir())]

    umask = os.umask(0o027)
    try:
        lx.save(OLD, tmp_path / "m.onnx", weights="external")
    finally:
        os.umask(umask)
    assert modes() == [0o640, 0o640]
    (tmp_path / "m.onnx").chmod(0o600)
    lx.save(NEW, tmp_path / "m.onnx", weights="external")
    assert modes() == [0o600, 0o640]


@needs.fifos
def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "m.onnx")
    with pytest.raises(lx.SaveError, match="regular files"):
        lx.save(NEW, tmp_path / "m.onnx")


@pytest.mark.skipif(sys.platform != "win32", reason="other systems replace mapped files")
def test_on_windows_the_source_is_closed_before_it_is_replaced(tmp_path):
    path = tmp_path / "m.onnx"
    lx.save(OLD, path)
    for weights in ("external", "external", "inline"):
        lx.save(lx.open(path), path, weights=weights, align=True)
    opened = lx.open(path)
    array = opened.graph.initializers["plain"].numpy()
    with pytest.raises(PermissionError, match=r"open or mapped.*m\.onnx'$"):
        lx.save(opened.replace(doc_string="new"), path)
    assert array.any() and (os.listdir(tmp_path), which_model(path)) == (["m.onnx"], "old")


@needs.to_replace_mapped_files
@pytest.mark.parametrize("second", ["m.onnx", "copy.onnx"])
@pytest.mark.parametrize("first", [{"weights": "inline"}, {"shard_size": 9000}, {"align": True}])
def test_a_model_that_was_saved_over_can_be_saved_again(tmp_path, first, second):
    lx.save(OLD, tmp_path / "m.onnx", weights="external")
    opened = lx.open(tmp_path / "m.onnx")
    lx.save(opened.replace(graph=NEW.graph, functions=[]), tmp_path / "m.onnx", **first)
    lx.save(opened, tmp_path / second)
    assert which_model(tmp_path / second) == "old"


@needs.to_replace_mapped_files
@pytest.mark.parametrize("weights", ["inline", "external"])
def test_a_graph_whose_weights_another_save_took_away_is_not_saved(tmp_path, weights):
    lx.save(OLD, tmp_path / "m.onnx", weights="external")
    opened = lx.open(tmp_path / "m.onnx")
    time.sleep(0.02)  # file times are as coarse as the kernel's tick
    lx.save(NEW, tmp_path / "m.onnx", weights=weights)
    with pytest.raises(lx.ExternalDataError, match="open it again"):
        lx.save(opened, tmp_path / "m.onnx")
    assert which_model(tmp_path / "m.onnx") == "new"


@needs.to_replace_mapped_files
def test_a_model_without_its_data_can_be_saved_in_place_twice(tmp_path):
    lx.save(OLD, tmp_path / "m.onnx", weights="external")
    (tmp_path / "m.onnx.data").unlink()
    opened = lx.open(tmp_path / "m.onnx")
    for text in ("one", "two"):
        lx.save(opened.replace(doc_string=text), tmp_path / "m.onnx")
    assert lx.open(tmp_path / "m.onnx").doc_string == "two"


@needs.modes
def test_new_data_files_are_as_private_as_their_model(tmp_path):
    lx.save(OLD, tmp_path / "m.onnx")
    (tmp_path / "m.onnx").chmod(0o600)
    lx.save(OLD, tmp_path / "m.onnx", weights="external")
    assert stat.S_IMODE((tmp_path / "m.onnx.data").stat().st_mode) == 0o600


@needs.colons
def test_a_data_file_is_not_given_a_name_that_readers_refuse(tmp_path):
    with pytest.raises(lx.SaveError, match="absolute"):
        lx.save(OLD, tmp_path / "v:2.onnx", weights="external")


def test_a_disk_whose_inode_numbers_change_keeps_the_new_weights(tmp_path, monkeypatch):
    """FAT numbers a file by its first cluster, which an empty one lacks, and has no hard links."""

    def fstat(descriptor, real=os.fstat):
        status = real(descriptor)
        return status if status.st_size else os.stat_result((status[0], 1, *status[2:]))

    def refuse(*arguments):
        raise OSError(errno.ENOTSUP, "not supported")

    lx.save(OLD, tmp_path / "m.onnx", weights="external")
    monkeypatch.setattr(os, "fstat", fstat)
    monkeypatch.setattr(os, "link", refuse)
    lx.save(NEW, tmp_path / "m.onnx", weights="external")
    assert (which_model(tmp_path / "m.onnx"), len(os.listdir(tmp_path))) == ("new", 2)


def test_a_hidden_file_that_was_deleted_does_not_pass_for_committed(tmp_path, monkeypatch):
    def delete_then_replace(source, destination, replace=os.replace):
        os.unlink(source)
        replace(source, destination)

    lx.save(OLD, tmp_path / "m.onnx", weights="external")
    monkeypatch.setattr(os, "replace", delete_then_replace)
    with pytest.raises(FileNotFoundError):
        lx.save(NEW, tmp_path / "m.onnx")
    assert which_model(tmp_path / "m.onnx") == "old"


def test_a_url_is_refused_as_an_output_and_not_quoted():
    with pytest.raises(lx.SaveError, match="not a URL") as caught:
        lx.save(NEW, "https://me:secret@127.0.0.1/m.onnx")
    assert "secret" not in str(caught.value)
