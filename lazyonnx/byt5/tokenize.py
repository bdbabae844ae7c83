"""Tokenizing a whole corpus: sources or strings in, token files out."""

from __future__ import annotations

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from typing import BinaryIO, Literal

from numpy.typing import DTypeLike

from ..errors import warn
from ..progress import Progress, Tally
from ..storage.maps import StrPath
from .corpus.options import Faults, ReadOptions
from .corpus.reader import NAME, Reader, encode_texts, require_texts
from .corpus.sources import CorpusError, CorpusSource, Listing
from .tokenfiles.write import TokenOutput


@dataclasses.dataclass(frozen=True, kw_only=True)
class CorpusSummary:
    """What `tokenize_corpus` or `tokenize_texts` wrote, and the faults that `errors` let pass."""

    documents: int
    """Documents written, those held out included. A pair counts once."""
    tokens: int
    """Ids written to all the files, each EOS included."""
    replaced: int
    """Undecodable sequences, lone surrogates and cuts that became U+FFFD."""
    skipped: int
    """Documents and records that were dropped for a fault."""
    cut_off: int
    """Archives that ended early."""
    held_out: int = 0
    """Documents that went to the holdout."""
    files: tuple[str, ...] = dataclasses.field(default=(), compare=False, repr=False)
    """The token files, without their indexes."""


def tokenize_corpus(
    sources: StrPath | BinaryIO | Iterable[StrPath | BinaryIO],
    output: StrPath,
    *,
    format: Literal["text", "jsonl", "csv", "tsv", "unquoted-tsv"] | None = None,
    split: Literal["line", "file"] = "line",
    field: str | None = None,
    target_field: str | None = None,
    header: bool = True,
    include: str | Iterable[str] | None = None,
    encoding: str = "utf-8",
    errors: Literal["strict", "replace", "skip"] = "strict",
    skip_empty: bool = False,
    dtype: DTypeLike | None = None,
    shard_size: int | None = None,
    holdout: float | None = None,
    jobs: int = 1,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> CorpusSummary:
    """Tokenize files, folders or binary streams into `output`, in flat memory.

    `sources`: files that end in `.gz`, `.bz2`, `.xz` or, from Python 3.14, `.zst` are
    decompressed. A folder's README, licence and info files are left out with a warning; or
    `include` has the globs that choose its files. `encoding` is that of every source.

    `format` says how every source is read. Without it, `.jsonl` and `.ndjson` files are JSON
    Lines, `.csv` files CSV and `.tsv` files TSV. Giving a `field` makes all others but `.txt`
    files JSON Lines. In "unquoted-tsv" a quote is text like any other character.
    The `field`, by default "text", is a column or a key; "a.b" is a key inside an object, and
    "a.0" an item of a list. With `header=False` it is the number of a column, such as "0".
    Plain text is a document for each line, or with `split="file"` for each file. `skip_empty`
    drops documents that have no characters.

    The extension of `output` chooses `.npy` (with `NAME.offsets.npy`), `.bin` (with Megatron's
    `NAME.idx`) or `.pb`. Ids are uint16 unless `dtype` says otherwise, and int64 in a `.pb`.
    `target_field` writes a second field to `NAME.target.npy`; a pair is kept or dropped whole.
    `holdout` is the fraction of documents that go to `NAME.holdout.npy`, by a hash of their text.
    `shard_size` cuts each output between documents, into `NAME-00000.npy` and so on, of at most
    that many bytes.

    `jobs` processes share the work, or else the workers of `executor`, which must see the sources
    and the output's folder under the same paths. The output does not depend on either.
    `progress` is called with the stored bytes done and their total.

    Returns the counts. A fault in a source raises CorpusError and leaves the output as it was.
    `errors="replace"` puts U+FFFD for broken text, `errors="skip"` drops its document, and both
    drop bad records. Dropping all of them raises CorpusError too, and so does a run with no
    documents that would replace an earlier output. An output that cannot be written as asked
    raises SaveError.

    >>> import io
    >>> rows = io.BytesIO(b"en,de\\nyes,ja\\nno,nein\\n")
    >>> byt5.tokenize_corpus(rows, "t.npy", format="csv", field="en", target_field="de").files
    ('t.npy', 't.target.npy')
    """
    if jobs < 1:
        raise ValueError(f"jobs= must be at least 1, not {jobs}")
    if jobs > 1 and executor is not None:
        raise ValueError("pass jobs= or executor=, not both")
    files = TokenOutput(output, dtype, shard_size, holdout, paired=target_field is not None)
    options = ReadOptions(
        scratch_folder=files.folder,
        errors=errors,
        skip_empty=skip_empty,
        format=format,
        split=split,
        field=field,
        target_field=target_field,
        header=header,
        encoding=encoding,
    )
    listing = Listing(sources, include)
    found = listing.sources
    files.refuse_overwriting(found)
    for source in found:
        options.format_of(source)  # refuses a doubtful name now, not hours into the run
    for hint in _hints_from_names(listing):
        warn(hint)
    sizes = [source.size for source in found if source.size is not None]
    reader = Reader(options, Tally(progress, sum(sizes) if len(sizes) == len(found) else None))
    with _documents(found, reader, jobs, executor) as documents:
        name = _name_first_few([source.name for source in found])
        return _write(documents, files, reader.faults, name)


def tokenize_texts(
    texts: Iterable[str],
    output: StrPath,
    *,
    errors: Literal["strict", "replace", "skip"] = "strict",
    skip_empty: bool = False,
    dtype: DTypeLike | None = None,
    shard_size: int | None = None,
    holdout: float | None = None,
    progress: Progress | None = None,
) -> CorpusSummary:
    """Tokenize any iterable of strings into `output`, a document for each, in flat memory.

    `output`, `skip_empty`, `dtype`, `shard_size` and `holdout` are those of `tokenize_corpus`.
    `progress` is called with the bytes of UTF-8 done, and None for their total.

    Returns the counts. A None, a NaN or a lone surrogate among the `texts` raises CorpusError
    and leaves the output as it was. `errors="skip"` drops such items, and `errors="replace"`
    drops the first two and puts U+FFFD for the last. An item of any other type raises TypeError.
    No `texts` at all, as from a used-up generator, raise CorpusError if the output exists.

    >>> byt5.tokenize_texts((word.upper() for word in ["one", "two"]), "words.npy").documents
    2
    >>> byt5.decode(byt5.open_tokens("words.npy")[1])
    'TWO'
    """
    require_texts(texts)
    files = TokenOutput(output, dtype, shard_size, holdout)
    options = ReadOptions(scratch_folder=files.folder, errors=errors, skip_empty=skip_empty)
    reader = Reader(options, Tally(progress, None))
    documents = reader.apply_error_policy(encode_texts(texts, options, reader.faults, reader.tally))
    return _write(documents, files, reader.faults, NAME)


@contextlib.contextmanager
def _documents(
    sources: list[CorpusSource], reader: Reader, jobs: int, executor: Executor | None
) -> Iterator[Iterator[bytes]]:
    """The stream of documents, read by this process or by workers."""
    if jobs > 1 or executor is not None:
        from .corpus.workers import plan_tasks, process_pool, read_tasks  # slow to import

        tasks = plan_tasks(sources, reader.options)
        if executor is not None or len(tasks) > 1:
            count = min(jobs, len(tasks))
            with (
                contextlib.nullcontext(executor) if executor else process_pool(count) as pool,
                contextlib.closing(read_tasks(tasks, reader, pool)) as documents,
            ):
                yield documents
            return
    yield reader.documents(sources)


def _write(
    documents: Iterator[bytes], files: TokenOutput, faults: Faults, name: str
) -> CorpusSummary:
    files.write(_refuse_empty_run(documents, files, faults, name))
    for hint in (*faults.hints, *_hints_from_counts(files)):
        warn(hint)
    return CorpusSummary(
        documents=files.documents,
        tokens=files.ids,
        replaced=faults.replaced,
        skipped=faults.skipped,
        cut_off=faults.cut_off,
        held_out=files.held_out,
        files=tuple(files.written),
    )


def _refuse_empty_run(
    documents: Iterator[bytes], files: TokenOutput, faults: Faults, name: str
) -> Iterator[bytes]:
    first = next(filter(None, documents), b"")
    if not first and (dropped := faults.skipped + faults.empty):
        cause = faults.first or (
            "the text cannot be decoded, or is cut off" if faults.skipped else "the text is empty"
        )
        reason = f"every document was skipped ({dropped:,}), so nothing is written: {cause}"
        raise CorpusError(reason, name)
    if not first and files.replaces_files():
        reason = f"no document came, so the earlier {files.path} is kept; check the source"
        raise CorpusError(reason, name)
    yield first
    yield from documents


def _hints_from_counts(files: TokenOutput) -> Iterator[str]:
    if files.documents > 1 and files.ids == files.documents:
        yield f"all {files.documents:,} documents are empty"
    if files.strangers:
        yield f"kept {_name_first_few(files.strangers)}, which this run did not write"


def _hints_from_names(listing: Listing) -> Iterator[str]:
    if listing.left_out:
        names = _name_first_few(listing.left_out)
        yield f"left out {names}; include= chooses the files of a folder"
    if listing.included:
        yield f"reading {_name_first_few(listing.included)} too, because include= matches"


def _name_first_few(paths: list[str]) -> str:
    more = f" and {len(paths) - 3:,} more" if len(paths) > 3 else ""
    return ", ".join(paths[:3]) + more
