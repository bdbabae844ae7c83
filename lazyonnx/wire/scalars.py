"""Varints, text and keys, one at a time. Readers take a position and return one."""

from __future__ import annotations

import mmap

VARINT, FIXED64, LENGTH, FIXED32 = 0, 1, 2, 5
FIXED_WIDTH = {FIXED64: 8, FIXED32: 4}

LARGEST_MESSAGE = 2**31 - 1
"""The most bytes that protobuf's own parsers take."""

PEEK = 256

Buffer = bytes | memoryview | mmap.mmap

_ONE_BYTE = [bytes([value]) for value in range(0x80)]


class WireError(Exception):
    """Bytes that are not protobuf."""


class Input:
    """Bytes to parse. A subclass that maps a file overrides the hooks.

    A `partial` input fetches its bytes as they are needed. Indexing or slicing its buffer is always
    right. Whatever reads the memory itself (numpy, `re`, `struct`, a memoryview) may read only a
    range that was given to `need`, a record under 64 KiB that `scan` has yielded, or a bulk run.
    """

    def __init__(self, buffer: Buffer) -> None:
        self.buffer = buffer
        self.partial = False

    def visit(self, offset: int) -> None:
        """Reading has moved to `offset`."""

    def peek(self, offset: int) -> tuple[bytes, int]:
        """Bytes that include `PEEK` from `offset`, or all that are left, and its place in them."""
        return bytes(self.buffer[offset : offset + PEEK]), 0

    def leave(self) -> None:
        """Reading is done with all that it has visited, as in a search from start to end."""

    def need(self, start: int, end: int) -> None:
        """All of this range is about to be read. This is the one place where a source is told."""

    def has(self, start: int, end: int) -> bool:
        """Whether a range can be read without fetching any of it."""
        return True

    def skip(self, start: int, end: int, limit: int) -> None:
        """A partial input is told of each large record, in a message that ends at `limit`."""

    def error(self, reason: str, offset: int) -> Exception:
        """The exception to raise for bad bytes."""
        return WireError(reason, offset)


def read_varint(source: Input, start: int, end: int) -> tuple[int, int]:
    """The unsigned varint at `start`, and the position after it."""
    buffer = source.buffer
    value = shift = 0
    at = start
    while at < end:
        byte = buffer[at]
        at += 1
        if shift == 63 and byte > 1:
            raise source.error("a varint is over 64 bits", start)
        if byte < 0x80:
            return value | byte << shift, at
        value |= (byte & 0x7F) << shift
        shift += 7
    raise source.error("a varint is cut short", start)


def signed(value: int, bits: int = 64) -> int:
    """The low `bits` of an unsigned varint, as two's complement."""
    half = 1 << (bits - 1)
    return (value + half) % (2 * half) - half


def varint(value: int) -> bytes:
    """The shortest encoding of `value`. A negative number takes ten bytes."""
    if 0 <= value < 0x80:
        return _ONE_BYTE[value]
    value &= 0xFFFF_FFFF_FFFF_FFFF
    encoded = bytearray()
    while value > 0x7F:
        encoded.append(value & 0x7F | 0x80)
        value >>= 7
    encoded.append(value)
    return bytes(encoded)


def padded_varint(value: int, width: int) -> bytes:
    """`value` in exactly `width` bytes, so that it can be written before it is known."""
    if value >> 7 * width:
        raise OverflowError(f"{value} does not fit a varint of {width} bytes")
    low = [value >> 7 * place & 0x7F | 0x80 for place in range(width - 1)]
    return bytes([*low, value >> 7 * (width - 1)])


# String fields may hold any bytes: custom operators keep binary blobs in them.
def decode_text(data: bytes | memoryview) -> str:
    return str(data, "utf-8", "surrogateescape")


def encode_text(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def text_record(tag: bytes, text: str) -> bytes:
    """A whole string field: its encoded key, its length and its bytes."""
    data = text.encode("utf-8", "surrogateescape")
    return tag + varint(len(data)) + data
