"""Reading a corpus on several processes or machines.

A task is a range of a large file or a run of small ones. A worker reads it into a scratch file
beside the output, and the caller takes those in order. So the stream is the one that a single
process would read, and the first fault in the corpus is the one that is reported.

A file of 40 MiB is three tasks, from 0, 16 and 32 MiB. Each reads the lines that begin in it.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import itertools
import multiprocessing
import os
import shutil
import signal
import threading
import time
from collections.abc import Generator, Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor

from ...errors import SaveError
from ...progress import Tally
from ...storage.output.atomic_file import temporary_name
from ..codec import PIECE
from .options import Faults, ReadOptions
from .reader import Reader
from .sources import CorpusError, CorpusSource

TASK_SIZE = 16 << 20
"""The stored bytes in a task, where the sources allow it."""

# Opening a file costs about as much as reading this many bytes.
_FILE_COST = 16 << 10
# Tasks handed out ahead. It bounds the scratch files and, on a cluster, the workers that are busy.
_AHEAD = 1024
# Workers give up when this file is gone: an executor cannot stop a task that has begun.
_WANTED = "wanted"

Task = list[CorpusSource]
Done = tuple[str, Faults, int]
"""A task's scratch file, its faults, and the lines of its last source."""


def plan_tasks(sources: list[CorpusSource], options: ReadOptions) -> list[Task]:
    """Divide large files and gather small ones. A pipe or stream is a task of its own."""
    tasks: list[Task] = []
    room = 0
    for source in sources:
        if source.size is None:
            tasks.append([source])
            room = 0
        elif source.size > TASK_SIZE and options.can_divide(source):
            ranges = itertools.pairwise([*range(0, source.size, TASK_SIZE), None])
            tasks += [[dataclasses.replace(source, start=a or 0, stop=b)] for a, b in ranges]
            room = 0
        else:
            if source.size >= room:
                tasks.append([])
                room = TASK_SIZE
            tasks[-1].append(source)
            room -= source.size + _FILE_COST
    return tasks


@contextlib.contextmanager
def process_pool(jobs: int) -> Iterator[Executor]:
    """Workers that leave Ctrl-C to this process, and do not outlive it."""
    if getattr(multiprocessing.current_process(), "_inheriting", False):
        # This is a new worker, and importing the caller's script has run the call again. The
        # caller reports that, so this process spares the user a second traceback.
        raise SystemExit(1)
    with ProcessPoolExecutor(jobs, initializer=_start_worker) as pool:
        try:
            pool.submit(os.getpid).result()
        except (BrokenExecutor, ConnectionError, EOFError):
            raise SaveError(
                "the worker processes did not start. Each imports your script, so it must be a "
                'file, with the call that passes jobs under `if __name__ == "__main__":`'
            ) from None
        yield pool


def _start_worker() -> None:
    def exit_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=exit_with_parent, daemon=True).start()


def read_tasks(tasks: list[Task], reader: Reader, executor: Executor) -> Generator[bytes]:
    """What `reader.documents` gives for all the tasks, with the work done by `executor`."""
    folder = temporary_name(os.path.join(reader.options.scratch_folder, "tokenize"))
    submit = (
        executor.submit(_work, task, reader.options, folder)
        for task in tasks
        if task[0].size is not None
    )
    futures: collections.deque[Future[Done]] = collections.deque()
    lines_before = 0
    try:
        os.mkdir(folder)
        open(os.path.join(folder, _WANTED), "x").close()
        for task in tasks:
            futures.extend(itertools.islice(submit, _AHEAD - len(futures)))
            if task[0].size is None:
                yield from reader.documents(task)
                continue
            if not task[0].start:
                lines_before = 0
            path, faults, lines = _result(futures.popleft(), lines_before)
            lines_before += lines
            reader.faults.add(faults)
            yield from _take(path)
            reader.tally.add(sum((each.stop or each.size or 0) - each.start for each in task))
    except BrokenExecutor as error:
        raise SaveError(f"a worker stopped before its work was done: {error}") from error
    finally:
        for future in futures:
            future.cancel()
        _remove(folder)


def _work(task: Task, options: ReadOptions, folder: str) -> Done:
    def stop_if_unwanted(done: int, total: int | None) -> None:
        os.stat(os.path.join(folder, _WANTED))

    reader = Reader(options, Tally(stop_if_unwanted, None))
    # A name of its own for each run, because a cluster may run a task twice at once.
    path = temporary_name(os.path.join(folder, "part"))
    with open(path, "xb") as file:
        file.writelines(reader.documents(task))
    return path, reader.faults, reader.lines


def _result(future: Future[Done], lines_before: int) -> Done:
    try:
        return future.result()
    except CorpusError as error:
        if error.line is None:
            raise
        # A worker counts lines from the start of its range.
        raise CorpusError(error.reason, error.path, error.line + lines_before) from None


def _take(path: str) -> Iterator[bytes]:
    with open(path, "rb") as file:
        while piece := file.read(PIECE):
            yield piece
    os.unlink(path)


def _remove(folder: str) -> None:
    # A worker may still create a file there, or on Windows hold one open, until it gives up.
    for _ in range(100):
        with contextlib.suppress(FileNotFoundError):
            os.unlink(os.path.join(folder, _WANTED))
        shutil.rmtree(folder, ignore_errors=True)
        if not os.path.exists(folder):
            return
        time.sleep(0.05)
