import contextlib
import mmap

from lazyonnx.storage.tempfiles import Scratch


def test_a_scratch_file_grows_by_gigabytes_while_it_is_mapped():
    with contextlib.closing(Scratch()) as scratch:
        first = scratch.allot(4, "small")
        scratch.write(first, b"abcd")
        small = scratch.map(mmap.mmap, first, 4, tracked=True)
        scratch.allot(0, "empty")
        second = scratch.allot(5 << 30, "huge")
        scratch.write(second + (4 << 30), b"far")
        huge = scratch.map(mmap.mmap, second, 5 << 30, tracked=False)
        assert (small[:], huge[4 << 30 : (4 << 30) + 4], huge[-1]) == (b"abcd", b"far\0", 0)
