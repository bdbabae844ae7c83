import pytest

from lazyonnx.storage.maps import Region, same_pieces, same_region


@pytest.mark.parametrize(
    ("other", "same"),
    [
        ([b"", b"a", b"bcd", b""], True),
        ([b"abc"], False),
        ([b"abcd", b"e"], False),
        ([b"abXd"], False),
    ],
)
def test_streams_are_compared_however_they_are_cut(other, same):
    assert same_pieces([b"ab", b"", b"cd"], other) is same


@pytest.mark.parametrize("size", [4, 3 << 20])
def test_regions_are_compared_to_their_last_byte(size):
    data = bytes(size + 1) + b"x"
    assert same_region(Region(data, 0, size), Region(data, 1, size + 1))
    assert not same_region(Region(data, 0, size), Region(data, 2, size + 2))
