"""Protobuf bytes put together by hand, with none of the package's code."""

import struct


def varint(value, width=0):
    value %= 1 << 64
    groups = [value >> shift & 127 for shift in range(0, max(value.bit_length(), 7 * width, 1), 7)]
    return bytes([group | 128 for group in groups[:-1]] + groups[-1:])


def number(field, value):
    return varint(field << 3) + varint(value)


def single(field, value):
    return varint(field << 3 | 5) + struct.pack("<f", value)


def nested(field, *parts):
    body = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    return varint(field << 3 | 2) + varint(len(body)) + body


def model(*graph_fields):
    return number(1, 8) + nested(7, *graph_fields)


def node(op_type, *fields):
    return nested(1, nested(4, op_type), *fields)


def attribute(name, *fields):
    return nested(5, nested(1, name), *fields)


def initializer(name, dtype, dims, *fields):
    return nested(5, *(number(1, dim) for dim in dims), number(2, dtype), nested(8, name), *fields)


def external(**entries):
    pairs = (nested(13, nested(1, key), nested(2, str(value))) for key, value in entries.items())
    return b"".join(pairs) + number(14, 1)
