"""Tokenizing a whole corpus: sources in, token files out."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import BinaryIO, Literal

from numpy.typing import DTypeLike

from ..errors import SaveError
from ..progress import Progress, Tally
from ..storage.atomic import StrPath
from .options import Options
from .outputs import Output
from .reader import Reader
from .sources import Source, find_sources


@dataclass(frozen=True, kw_only=True)
class CorpusSummary:
    """What `tokenize_corpus` wrote, and the faults that its `errors` let pass."""

    documents: int
    tokens: int
    """Ids written, each EOS included."""
    replaced: int
    """Undecodable sequences, lone surrogates and cuts that became U+FFFD."""
    skipped: int
    """Documents and records that were dropped for a fault."""
    cut_off: int
    """Archives that ended early."""


def tokenize_corpus(
    sources: StrPath | BinaryIO | Iterable[StrPath | BinaryIO],
    output: StrPath,
    *,
    format: Literal["text", "jsonl"] | None = None,
    split: Literal["line", "file"] = "line",
    field: str | None = None,
    encoding: str = "utf-8",
    errors: Literal["strict", "replace", "skip"] = "strict",
    skip_empty: bool = False,
    dtype: DTypeLike | None = None,
    jobs: int = 1,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> CorpusSummary:
    """Tokenize files, folders or binary streams into `output`, in flat memory.

    The extension of `output` chooses `.npy` (with `NAME.offsets.npy`), `.bin` (with Megatron's
    `NAME.idx`) or `.pb`. Ids are uint16 unless `dtype` says otherwise, and int64 in a `.pb`.

    Files that end in `.gz`, `.bz2` or `.xz` are decompressed. Without a `format`, `.jsonl` and
    `.ndjson` files are JSON Lines, whose `field` (by default "text") is the document, and giving
    a `field` makes every source but a `.txt` file JSON Lines. Plain text is a document for each
    line, or with `split="file"` for each file.

    A fault in a source raises CorpusError and leaves the output as it was. `errors="replace"`
    puts U+FFFD for broken text, `errors="skip"` drops its document, and both drop bad records.

    `jobs` processes share the work, or else the workers of `executor`, which must see the sources
    and the output's folder under the same paths. The output does not depend on either.
    """
    if jobs < 1:
        raise ValueError(f"jobs must be at least 1, not {jobs}")
    if jobs > 1 and executor is not None:
        raise ValueError("pass jobs or executor, not both")
    files = Output(output, dtype)
    folder = os.path.dirname(os.path.abspath(output))
    options = Options(format, split, field, encoding, errors, skip_empty, folder)
    found = find_sources(sources)
    _refuse_overwriting(found, files)
    for source in found:
        options.is_json_lines(source)  # refuses a doubtful name now, not hours into the run
    sizes = [source.size for source in found if source.size is not None]
    reader = Reader(options, Tally(progress, sum(sizes) if len(sizes) == len(found) else None))
    if jobs == 1 and executor is None:
        files.write(reader.documents(found))
    else:
        _share_out(found, reader, files, jobs, executor)
    return CorpusSummary(documents=files.documents, tokens=files.ids, **vars(reader.faults))


def _share_out(
    sources: list[Source], reader: Reader, files: Output, jobs: int, executor: Executor | None
) -> None:
    from .workers import plan_tasks, process_pool, read_tasks  # multiprocessing is slow to import

    tasks = plan_tasks(sources, reader.options)
    if executor is None and len(tasks) == 1:
        files.write(reader.documents(sources))
        return
    with (
        contextlib.nullcontext(executor)
        if executor
        else process_pool(min(jobs, len(tasks))) as pool,
        contextlib.closing(read_tasks(tasks, reader, pool)) as documents,
    ):
        files.write(documents)


def _refuse_overwriting(sources: list[Source], files: Output) -> None:
    for path in (files.path, files.index_path):
        if path is not None and os.path.exists(path):
            existing = os.stat(path)
            for source in sources:
                if (status := source.status()) and os.path.samestat(status, existing):
                    raise SaveError(
                        f"{path} would replace the source {source.name}; choose another output"
                    )
