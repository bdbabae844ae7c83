import errno
import os
import threading
import time

import pytest

import lazyonnx as lx
from lazyonnx.storage.output import locks

fcntl = pytest.importorskip("fcntl")


def test_the_writers_of_a_folder_take_turns_and_leave_no_file(tmp_path):
    events = []

    def write():
        with locks.folder_lock(str(tmp_path)):
            events.append("in")
            time.sleep(0.01)
            events.append("out")

    threads = [threading.Thread(target=write) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (events, os.listdir(tmp_path)) == (["in", "out"] * 4, [])


def test_a_writer_that_waits_too_long_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(locks, "PATIENCE", 0.01)
    with locks.folder_lock(str(tmp_path)):
        for _ in range(2):  # the first refusal must not release the holder's lock
            with pytest.raises(lx.SaveError, match="locked"), locks.folder_lock(str(tmp_path)):
                pass


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOTSUP, errno.EBADF])
def test_saving_works_on_a_file_system_without_locks(tmp_path, monkeypatch, code):
    def refuse(*arguments):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", refuse)
    with locks.folder_lock(str(tmp_path)):
        lx.save(lx.Model(lx.Graph("saved")), tmp_path / "m.onnx")
    assert lx.open(tmp_path / "m.onnx").graph.name == "saved"
