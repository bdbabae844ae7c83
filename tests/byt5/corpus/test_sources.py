import bz2
import gzip
import io
import lzma
import os
import pickle
import random
import threading
import types
from functools import partial

import pytest

from lazyonnx import byt5
from lazyonnx.storage.decompress import has_zstd
from tests import needs

CODECS = [("gz", gzip), ("bz2", bz2), ("xz", lzma)]
if has_zstd():
    from compression import zstd

    CHECKED = {zstd.CompressionParameter.checksum_flag: 1}  # as the zstd command writes them
    CODECS += [("zst", types.SimpleNamespace(compress=partial(zstd.compress, options=CHECKED)))]
ARCHIVES = pytest.mark.parametrize(("suffix", "codec"), CODECS)
LINES = [random.Random(seed).randbytes(50).hex() for seed in range(3000)]


def test_sources_keep_their_order_and_folders_are_sorted(write, tokenized):
    for name in ("d/b", "d/a/z", "d/a.txt", "d/C", "d/10", "d/9", "d/.hidden", "d/.git/x"):
        write(name, name)
    first = write("z", "z")
    documents, _ = tokenized(iter([first, str(first.parent / "d"), io.BytesIO(b"stream"), first]))
    assert documents == ["z", "d/10", "d/9", "d/C", "d/a/z", "d/a.txt", "d/b", "stream", "z"]


@ARCHIVES
def test_archives_of_several_streams_are_read_by_their_inner_name(write, tokenized, suffix, codec):
    text = write(f"a.txt.{suffix}", codec.compress(b"a\nb") + codec.compress(b"c\n"))
    records = write(f"a.jsonl.{suffix}", codec.compress(b'{"text": "d"}'))
    empty = write(f"b.{suffix}", codec.compress(b""))
    assert tokenized([text, records, empty])[0] == ["a", "bc", "d"]


@ARCHIVES
@pytest.mark.parametrize("read", [1, 7, 1 << 15])
def test_an_archive_that_swells_is_read_whole(write, tokenized, monkeypatch, suffix, codec, read):
    monkeypatch.setattr("lazyonnx.storage.decompress._READ", read)
    monkeypatch.setattr("lazyonnx.storage.decompress._PIECE", 100)
    stream = codec.compress(b"a" * 9999 + b"\n")
    assert tokenized(write(f"a.{suffix}", (stream + bytes(8)) * 2))[0] == ["a" * 9999] * 2


def test_a_stream_is_not_decompressed_again(write, tokenized):
    with gzip.open(write("a.gz", gzip.compress(b"a"))) as stream:
        assert tokenized(stream)[0] == ["a"]


@ARCHIVES
def test_a_cut_off_archive_stops_the_run_or_gives_what_it_holds(
    write, tokenized, refusal, suffix, codec
):
    source = write(f"a.{suffix}", codec.compress(b"a\nb\nhalf") + codec.compress(b" more")[:9])
    error = refusal(source)
    assert (error.path, error.line) == (str(source), 3)
    assert "cut off" in str(error)
    documents, summary = tokenized([source, write("next", "c")], errors="skip")
    assert (documents, summary.cut_off, summary.skipped) == (["a", "b", "c"], 1, 1)
    documents, summary = tokenized(source, errors="replace")
    assert (documents, summary.cut_off, summary.replaced) == (["a", "b", "half\ufffd"], 1, 1)


@ARCHIVES
def test_an_archive_cut_at_any_byte_is_noticed(write, refusal, suffix, codec):
    whole = codec.compress(b"a\nb\n")
    for size in range(len(whole)):
        assert "archive" in str(refusal(write(f"a.{suffix}", whole[:size])))


@ARCHIVES
@pytest.mark.parametrize("damaged_at", [0, 1, 40])
def test_a_damaged_later_stream_always_stops_the_run(write, refusal, suffix, codec, damaged_at):
    for lines in (LINES, LINES[:3]):
        later = bytearray(codec.compress("\n".join(lines).encode()))
        later[damaged_at] ^= 0x10
        source = write(f"a.{suffix}", codec.compress(b"a\n") + later)
        assert "damaged" in str(refusal(source, errors="skip"))


@pytest.mark.parametrize("name", ["a.tar", "a.tar.gz", "a.zip", "a.parquet"])
def test_containers_are_not_taken_for_text(write, refusal, name):
    assert "unpack" in str(refusal(write(name, "valid text"), errors="replace"))


@pytest.mark.parametrize("name", ["t.npy", "t.bin"])
def test_an_earlier_output_in_a_source_folder_is_not_read(write, refusal, name):
    folder = write("a.txt", "a\n").parent
    assert byt5.tokenize_corpus(folder, folder / name).documents == 1
    assert "token file" in str(refusal(folder, errors="replace"))


def test_missing_and_empty_sources_are_refused(tmp_path, out, refusal):
    assert "no files" in str(refusal(out))
    with pytest.raises(FileNotFoundError):
        byt5.tokenize_corpus(tmp_path / "absent", out / "t.npy")
    with pytest.raises(ValueError, match="no sources"):
        byt5.tokenize_corpus([], out / "t.npy")
    with pytest.raises(TypeError, match="binary file"):
        byt5.tokenize_corpus(io.StringIO("a"), out / "t.npy")


@needs.symlinks
def test_links_in_a_folder_are_followed_and_a_loop_is_an_error(write, tokenized):
    folder = write("d/a", "a").parent
    (folder / "b").symlink_to(write("elsewhere/b", "b").parent)
    assert tokenized(folder)[0] == ["a", "b"]
    (folder / "loop").symlink_to(folder)
    with pytest.raises(OSError, match="symbolic links"):
        tokenized(folder)


@needs.fifos
def test_a_named_pipe_is_read_only_when_it_is_named(write, tokenized, refusal):
    pipe = write("a", "a").with_name("pipe.gz")
    os.mkfifo(pipe)
    assert "pipe" in str(refusal(pipe.parent))
    threading.Thread(target=pipe.write_bytes, args=[gzip.compress(b"b")], daemon=True).start()
    assert tokenized(pipe)[0] == ["b"]


def test_progress_counts_stored_bytes_up_to_the_total(write, tokenized):
    text = "\n".join(LINES).encode()
    sources = [write("a", text), write("b.gz", gzip.compress(text))]
    total = sum(source.stat().st_size for source in sources)
    calls = []
    tokenized(sources, progress=lambda *call: calls.append(call))
    assert calls == sorted(calls)
    assert calls[0][0] < total
    assert calls[-1] == (total, total)
    tokenized(io.BytesIO(b"abc"), progress=lambda *call: calls.append(call))
    assert calls[-1] == (3, None)


def test_without_zstd_the_message_names_the_program_and_the_format(write, refusal, monkeypatch):
    monkeypatch.setattr("lazyonnx.byt5.corpus.options.has_zstd", lambda: False)
    error = refusal(write("a.jsonl.zst", b""))
    assert error.reason.endswith('the output of `zstd -dc` as a stream, with format="jsonl"')
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


@pytest.mark.skipif(not has_zstd(), reason="needs Python 3.14")
def test_zstd_with_a_long_window_or_a_skippable_frame_is_read(write, tokenized):
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 28})
    frame = packer.compress(b"a\n") + packer.flush()
    assert tokenized(write("a.zst", b"\x50\x2a\x4d\x18\1\0\0\0x" + frame))[0] == ["a"]


@pytest.mark.parametrize("text", ["Hello there.", "long " * 999, ""])
def test_strings_given_as_sources_point_to_tokenize_texts(out, text):
    with pytest.raises(OSError, match="tokenize_texts") as caught:
        byt5.tokenize_corpus([text], out / "t.npy")
    assert len(str(caught.value)) < 300
