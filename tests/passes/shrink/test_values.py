"""The numbers that a weight becomes."""

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx.ir.values.computed import converted, row_blocks
from lazyonnx.passes.shrink import conversions
from lazyonnx.passes.shrink.block_values import BlockConversion, BlockFormat
from lazyonnx.passes.shrink.channel_values import ChannelConversion
from lazyonnx.passes.shrink.conversions import Schedule
from lazyonnx.passes.shrink.float16_values import as_float16
from tests.edit.models import FLOAT, matrix


@pytest.fixture(params=["whole", "in slabs"])
def in_slabs(request, monkeypatch):
    if request.param == "in slabs":
        for name, limit in {"SLAB": 1024, "TILE": 512, "_MOST_KEPT_BYTES": 100}.items():
            monkeypatch.setattr(conversions, name, limit)


def assert_error(rounding, restored, values):
    expected = np.linalg.norm(restored.astype("f8") - values) / np.linalg.norm(values.astype("f8"))
    assert rounding.relative_error == pytest.approx(expected, rel=1e-3)


def by_channel(values, axes, **options):
    conversion = ChannelConversion("w", lx.Tensor.from_array(values), axes, **options)
    return conversion, *(part.numpy() for part in Schedule().add(conversion))


def test_float16_rounds_as_numpy_does():
    halves = np.arange(0x7C00, dtype="u2").view("f2").astype("f4")
    ties = (halves[1:] + halves[:-1]) / 2
    values = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, 1e9), [1e-40]])
    values = np.concatenate([values, -values]).astype("f4")
    found = as_float16(schedule := Schedule(), "w", lx.Tensor.from_array(values)).numpy()
    assert found.tobytes() == values.astype("f2").tobytes()
    assert_error(schedule.roundings[0], found, values)


@pytest.mark.parametrize("axes", [(0,), (1,), (0, 1), (0, 2)])
def test_int8_is_within_half_a_step_in_every_channel(in_slabs, axes):
    values = matrix(0, (5, 31, 40))
    for axis in axes:
        sizes = np.append(np.logspace(-10, 12, values.shape[axis] - 1, dtype="f4"), np.float32(0))
        values = values * np.expand_dims(sizes, [other for other in range(3) if other != axis])
    conversion, integers, scales = by_channel(values, axes)
    assert (abs(integers * scales - values) <= 0.5001 * scales).all()
    assert set(abs(integers).max(axis=tuple({0, 1, 2} - {*axes})).flat) == {0, 127}
    assert_error(conversion.rounding, integers * scales, values)


@pytest.mark.parametrize("by_row", [False, True])
@pytest.mark.parametrize("shape", [(30, 41), (9, 1500), (700, 9)])
def test_int8_neighbours_cannot_saturate_a_16_bit_sum(in_slabs, by_row, shape):
    channels = matrix(0, shape)
    channels[1], channels[2], channels[3, :2] = 1, -1, 2e38
    values = channels if by_row else channels.T
    _, integers, scales = by_channel(values, (0,) if by_row else (1,), limit_pairs=True)
    assert (abs(integers * scales - values) <= 0.5001 * scales).all()
    steps = (integers if by_row else integers.T).astype(int)
    sums = abs(steps[:, :-1:2] + steps[:, 1::2]).max(axis=1)
    assert 255 * sums.max() < 2**15
    assert np.maximum(sums, abs(steps).max(axis=1)).min() >= 126  # and no range is wasted


def nibbles(packed):
    return np.stack([packed & 15, packed >> 4], -1).reshape(*packed.shape[:-1], -1).astype("f4")


@pytest.mark.parametrize("layout", ["rows", "columns", "computed columns"])
@pytest.mark.parametrize("k", [9, 96, 200])
@pytest.mark.parametrize("bits", [4, 8])
def test_blocks_are_within_half_a_step(in_slabs, layout, k, bits):
    channels = matrix(0, (39, k))
    channels[3], channels[4] = 0, abs(channels[4]) + 1
    source = lx.Tensor.from_array(channels if layout == "rows" else channels.T)
    source = converted(source, FLOAT) if layout == "computed columns" else source
    format = BlockFormat(bits, 32, FLOAT)
    conversion = BlockConversion("w", source, int(layout != "rows"), range(2, 39), format)
    integers, scales, *zeros = (t.numpy() for t in Schedule().add(conversion))
    if bits == 4:
        steps = nibbles(integers) - nibbles(zeros[0])[:, : scales.shape[1], None]
    else:
        steps = integers - np.float32(128)
    restored = (steps * scales[..., None]).reshape(37, -1)[:, :k]
    assert (abs(restored - channels[2:]) <= 0.5001 * scales.repeat(32, axis=1)[:, :k]).all()
    assert_error(conversion.rounding, restored, channels[2:])


def test_any_rows_of_a_part_can_be_read(in_slabs):
    source = lx.Tensor.from_array(matrix(0, (100, 64)))
    conversion = BlockConversion("w", source, 0, range(100), BlockFormat(4, 32, FLOAT))
    for part in Schedule().add(conversion):
        assert (np.concatenate([*row_blocks(part, 17, 83)]) == part.numpy()[17:83]).all()
