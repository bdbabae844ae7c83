"""Damages protobuf bytes: blindly, or at one field with the lengths around it kept right."""

from lazyonnx.wire.scalars import Input, WireError, read_varint
from tests.assemble import nested, varint

EXTREMES = [0, 1, 8, 29, 127, 128, 2**31 - 1, 2**31, 2**32 + 1, 2**40, 2**62, 2**63, 2**64 - 1]


def records(data):
    """(key, value, bytes) for each record, or None if `data` is no message."""
    found, at, source = [], 0, Input(data)
    try:
        while at < len(data):
            key, end = read_varint(source, at, len(data))
            if key & 7 in (0, 2):
                value, end = read_varint(source, end, len(data))
                if key & 7:
                    value, end = data[end : end + value], end + value
            else:
                value, end = None, end + {1: 8, 5: 4}.get(key & 7, len(data))
            found.append((key, value, data[at:end]))
            at = end
    except WireError:
        return None
    return found if at == len(data) else None


def blind(rng, data):
    at = rng.randrange(len(data) + 1)
    match rng.randrange(5):
        case 0:
            return data[:at]
        case 1:
            return data[:at] + varint(rng.choice(EXTREMES)) + data[at + 1 :]
        case 2:
            return data[:at] + data[rng.randrange(len(data) + 1) :][:40] + data[at:]
        case _:
            return (
                data[:at]
                + bytes(b ^ 1 << rng.randrange(8) for b in data[at : at + 1])
                + data[at + 1 :]
            )


def aimed(rng, data, donor):
    fields = records(data)
    if not fields:
        return blind(rng, data)
    at = rng.choices(range(len(fields)), [len(raw) ** 0.7 for _, _, raw in fields])[0]
    key, value, raw = fields[at]
    if isinstance(value, bytes) and rng.random() < 0.8:
        new = nested(key >> 3, aimed(rng, value, donor))
    else:
        new = _changed(rng, key, value, raw, donor)
    return b"".join([*(f[2] for f in fields[:at]), new, *(f[2] for f in fields[at + 1 :])])


def _changed(rng, key, value, raw, donor):
    match rng.randrange(8):
        case 0:
            return b""
        case 1:
            return raw * rng.choice([2, 2, 2, 60 if len(raw) < 50 else 3])
        case 2:  # the same bytes as another field
            return varint(rng.randrange(1, 27) << 3 | key & 7) + raw[len(varint(key)) :]
        case 3:  # a field spliced in from anywhere in another file
            while (fields := records(donor)) and isinstance(
                (field := rng.choice(fields))[1], bytes
            ):
                donor, raw = field[1], raw if rng.random() < 0.6 else raw + field[2]
            return raw
        case 4 if rng.random() < 0.05:  # deep nesting, of graphs or of types
            for _ in range(rng.choice([20, 45, 70])):
                raw = (
                    nested(1, nested(5, nested(6, raw))) if key == 10 else nested(4, nested(1, raw))
                )
            return raw
        case _ if isinstance(value, int):
            return varint(key) + varint(rng.choice([*EXTREMES, *range(30)]), rng.choice([0, 0, 10]))
    return blind(rng, raw)


def mutate(rng, seeds):
    data = rng.choice(seeds)
    for _ in range(rng.choice([1, 1, 2, 4])):
        data = blind(rng, data) if rng.random() < 0.25 else aimed(rng, data, rng.choice(seeds))
    return data


def crossed(rng, data, donor):
    """Give a field the value that it has elsewhere: another name, operator, number or shape.

    The result nearly always parses, so it reaches the code that reasons about a graph.
    """
    fields = records(data)
    if not fields:
        return data
    at = rng.choices(range(len(fields)), [min(len(raw), 400) ** 0.7 for _, _, raw in fields])[0]
    key, value, new = fields[at]
    alike = [field for field in records(donor) or () if field[0] == key] or [fields[at]]
    _, other, others_raw = rng.choice(alike)
    if isinstance(value, int):
        new = varint(key) + varint(rng.choice([other, *EXTREMES, *range(6), 2**64 - 2]))
    elif value and value[0] < 0x30 and records(value) and rng.random() < 0.9:
        new = nested(key >> 3, crossed(rng, value, other))
    else:
        new = rng.choice([others_raw, others_raw, others_raw, new + others_raw, b""])
    return b"".join([*(f[2] for f in fields[:at]), new, *(f[2] for f in fields[at + 1 :])])


def overwritten(rng, data, words):
    """Damage any format: put one of `words` somewhere, change a bit, or cut a piece out."""
    for _ in range(rng.choice([1, 1, 2, 4])):
        at, word = rng.randrange(len(data) + 1), rng.choice(words)
        match rng.randrange(6):
            case 0 | 1:
                data = data[:at] + word + data[at + len(word) :]
            case 2:
                data = data[:at] + word + data[at + rng.randrange(3) :]
            case _:
                data = blind(rng, data)
    return data
