import gzip
import io
import json
import multiprocessing
import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

from lazyonnx import SaveError, byt5
from tests import needs

RECORD = '{"text": "ខ"}\r\n'


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    monkeypatch.setattr("lazyonnx.byt5.corpus.workers.TASK_SIZE", 200)
    monkeypatch.setattr("lazyonnx.byt5.corpus.workers._FILE_COST", 10)
    monkeypatch.setattr("lazyonnx.byt5.corpus.workers._AHEAD", 5)


@pytest.fixture(scope="module")
def threads():
    with ThreadPoolExecutor(3) as executor:
        yield executor


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    distributed = pytest.importorskip("distributed")
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address=None,
            local_directory=str(tmp_path_factory.mktemp("dask")),
        ) as local,
        distributed.Client(local) as client,
    ):
        yield client.get_executor()


@pytest.fixture(params=[pytest.param("jobs", marks=needs.process_pools), "threads", "cluster"])
def workers(request):
    if request.param == "jobs":
        return {"jobs": 3}
    return {"executor": request.getfixturevalue(request.param)}


def result(sources, path, **options):
    summary = byt5.tokenize_corpus(sources, path, **options)
    return summary, {file.name: file.read_bytes() for file in path.parent.iterdir()}


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("t.npy", {"errors": "replace"}),
        ("t.bin", {"errors": "skip", "skip_empty": True}),
        ("t.pb", {"errors": "replace", "split": "file"}),
    ],
)
def test_output_is_identical_for_any_workers(write, out, monkeypatch, workers, name, options):
    text = "".join(f"{'ខ' * (n * n % 90)}\r\n" for n in range(30)).encode() + b"\xff\nlast"
    write("a.txt", text)
    write("b.txt.gz", gzip.compress(text)[:-3])
    write("c.jsonl", RECORD * 40 + "{\n\n" + RECORD * 40)
    for number in range(30):
        write(f"d/{number}", str(number))
    monkeypatch.chdir(out.parent)
    alone = result(["in", io.BytesIO(text), "in/a.txt"], out / name, **options)
    assert result(["in", io.BytesIO(text), "in/a.txt"], out / name, **options, **workers) == alone


def test_a_file_may_be_divided_at_any_byte(write, out, monkeypatch, threads):
    pick = random.Random(2)
    for _ in range(60):
        content = "".join(pick.choices(["a", "ខ", "\n", "\r\n", "\r", "\ufeff"], k=12))
        source = write("a.txt", content)
        monkeypatch.setattr("lazyonnx.byt5.corpus.workers.TASK_SIZE", pick.randrange(1, 9))
        monkeypatch.setattr("lazyonnx.byt5.corpus.sources.PIECE", pick.randrange(1, 9))
        assert result(source, out / "t.npy", executor=threads) == result(source, out / "t.npy")


@pytest.mark.parametrize("options", [{"split": "file"}, {"encoding": "utf-16"}])
def test_a_file_is_not_divided_where_lf_is_no_boundary(write, out, threads, options):
    source = write("a.txt", ("ਊ\n" * 300).encode(options.get("encoding", "utf-8")))
    alone = result(source, out / "t.npy", **options)
    assert result(source, out / "t.npy", **options, executor=threads) == alone


def test_a_large_file_is_shared_out_and_progress_adds_up(write, tokenized):
    class Counting(ThreadPoolExecutor):
        tasks = 0

        def submit(self, *call):
            self.tasks += 1
            return super().submit(*call)

    calls = []
    with Counting(2) as executor:
        tokenized(
            write("a", "123456789\n" * 99), executor=executor, progress=lambda *c: calls.append(c)
        )
    assert executor.tasks == 5
    assert calls[-1] == (990, 990)


@pytest.mark.parametrize("fault", [b"{\n", b"\xff\n"])
def test_the_first_fault_is_reported_with_its_true_file_and_line(write, refusal, workers, fault):
    good = write("a.jsonl", RECORD * 50)
    bad = write("b.jsonl", ((RECORD + "\n") * 60).encode() + (fault + RECORD.encode() * 20) * 5)
    error = refusal([good, bad], **workers)
    assert (error.path, error.line) == (str(bad), 121)
    small = [write("c.jsonl", RECORD), write("d.jsonl", RECORD.encode() + fault)]
    error = refusal([good, *small], **workers)
    assert (error.path, error.line) == (str(small[1]), 2)


@needs.process_pools
def test_a_worker_that_dies_is_an_error(write, out):
    executor = ProcessPoolExecutor(1, initializer=os._exit, initargs=[1])
    with executor, pytest.raises(SaveError, match="a worker stopped"):
        byt5.tokenize_corpus(write("a", "a"), out / "t.npy", executor=executor)
    assert list(out.iterdir()) == []


SPAWNING = """
import multiprocessing, sys
from lazyonnx.byt5.corpus import workers
from lazyonnx.cli.main import main

multiprocessing.set_start_method("spawn")
workers.TASK_SIZE = 200
sys.exit(main())
"""


@needs.process_pools
def test_jobs_work_with_the_spawn_start_method(write, out):
    source = write("a.jsonl", "".join(json.dumps({"text": str(n)}) + "\n" for n in range(99)))
    arguments = ["tokenize", source, "-o", out / "t.npy", "--jobs", "2"]
    subprocess.run([sys.executable, "-c", SPAWNING, *arguments], check=True)
    assert "".join(byt5.open_tokens(out / "t.npy").text()).split() == list(map(str, range(99)))


@needs.signals
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGKILL"])
def test_workers_stop_with_the_command(write, out, name):
    sources = [write("a", ""), write("b", "")]
    for source in sources:
        os.truncate(source, 1 << 30)
    arguments = ["tokenize", *sources, "-o", out / "t.npy", "--split", "file", "--jobs", "2"]
    command = subprocess.Popen(
        [sys.executable, "-m", "lazyonnx", *arguments],
        stderr=subprocess.PIPE,
        # A shell's background job ignores SIGINT, and the command would inherit that.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while len(list(out.glob(".*/.part*"))) < 2 and command.poll() is None:
        time.sleep(0.005)
    command.send_signal(getattr(signal, name))
    # The workers hold the pipe too, so it closes only when they are gone.
    errors = command.communicate(timeout=60)[1]
    # Where Python does not fork, it reports the semaphores that it cleans up after a kill.
    assert errors == b"" or (name == "SIGKILL" and b"leaked semaphore" in errors)
    assert b"Traceback" not in errors
    left = [path.name for path in out.iterdir()]
    assert left == [] or (name == "SIGKILL" and all(each.startswith(".") for each in left))


UNGUARDED = """
import multiprocessing, sys
from lazyonnx import byt5
from lazyonnx.byt5.corpus import workers

multiprocessing.set_start_method(sys.argv[1], force=True)
workers.TASK_SIZE = 2
byt5.tokenize_corpus(sys.argv[2], sys.argv[3], jobs=2)
"""


@needs.process_pools
@pytest.mark.parametrize("method", sorted({*multiprocessing.get_all_start_methods()} - {"fork"}))
def test_jobs_without_a_main_guard_is_one_clear_error(write, out, method):
    arguments = [write("script.py", UNGUARDED), method, write("a", "a\nb\nc\n"), out / "t.npy"]
    package = {**os.environ, "PYTHONPATH": os.path.dirname(os.path.dirname(byt5.__path__[0]))}
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, env=package)
    assert done.stderr.count("Traceback") == 1
    assert 'if __name__ == "__main__":' in done.stderr.partition("SaveError: ")[2]
    assert list(out.iterdir()) == []
