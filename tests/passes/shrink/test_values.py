"""The numbers that a weight becomes."""

import numpy as np
import pytest

import lazyonnx as lx
from lazyonnx.ir.values.computed import converted
from lazyonnx.passes.shrink import int4_values
from lazyonnx.passes.shrink.context import Loss
from lazyonnx.passes.shrink.float16_values import MASKED, as_float16
from lazyonnx.passes.shrink.int8_values import Int8Matrix
from tests.edit.models import FLOAT, matrix


def loss_of(values):
    return Loss("w", lx.Tensor.from_array(values))


def assert_error(loss, restored, values):
    expected = np.linalg.norm(restored.astype("f8") - values) / np.linalg.norm(values.astype("f8"))
    assert loss.relative == pytest.approx(expected, rel=1e-3)


def test_float16_rounds_as_numpy_does():
    halves = np.arange(0x7C00, dtype="u2").view("f2").astype("f4")
    ties = (halves[1:] + halves[:-1]) / 2
    values = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, 1e9), [1e-40]])
    values = np.concatenate([values, -values]).astype("f4")
    found = as_float16(loss := loss_of(values)).numpy()
    assert found.tobytes() == values.astype("f2").tobytes() and not loss.clamped
    assert_error(loss, found, values)


def test_float16_clamps_only_finite_values():
    loss = loss_of(np.array([1e5, -1e38, np.inf, -np.inf, np.nan, 1], "f4"))
    np.testing.assert_equal(as_float16(loss).numpy(), [65504, MASKED, np.inf, -np.inf, np.nan, 1])
    assert loss.clamped


@pytest.mark.parametrize("by_row", [False, True])
def test_int8_is_within_half_a_step_in_every_channel(by_row):
    channels = matrix(0, (300, 400)) * np.logspace(-20, 25, 300, dtype="f4")[:, None]
    channels[7] = 0
    values = channels if by_row else channels.T
    packed = Int8Matrix(loss := loss_of(values), by_row, multiplied=False)
    integers, scales = packed.integers("q").numpy(), packed.scales("s").numpy()
    assert (abs(integers * scales - values) <= 0.5001 * scales).all()
    assert set(abs(integers).max(axis=int(by_row))) == {0, 127}
    assert_error(loss, integers * scales, values)


@pytest.mark.parametrize("by_row", [False, True])
@pytest.mark.parametrize("shape", [(300, 401), (9, 15_000), (70_000, 9)])
def test_int8_neighbours_cannot_saturate_a_16_bit_sum(by_row, shape):
    channels = matrix(0, shape)
    channels[1], channels[2], channels[3, :2] = 1, -1, 2e38
    values = channels if by_row else channels.T
    packed = Int8Matrix(loss_of(values), by_row, multiplied=True)
    integers, scales = packed.integers("q").numpy(), packed.scales("s").numpy()
    assert (abs(integers * scales - values) <= 0.5001 * scales).all()
    steps = (integers if by_row else integers.T).astype(int)
    sums = abs(steps[:, :-1:2] + steps[:, 1::2]).max(axis=1)
    assert 255 * sums.max() < 2**15
    assert np.maximum(sums, abs(steps).max(axis=1)).min() >= 126  # and no range is wasted


def nibbles(packed):
    return np.stack([packed & 15, packed >> 4], -1).reshape(*packed.shape[:-1], -1).astype("f4")


@pytest.mark.parametrize("by_row", [False, True])
@pytest.mark.parametrize("k", [9, 96, 384, 200])
@pytest.mark.parametrize("in_slabs", [False, True])
def test_int4_is_within_half_a_step_in_every_block(monkeypatch, by_row, k, in_slabs):
    if in_slabs:
        for name, limit in {"_WIDEST": 16, "_TILE": 512, "_MOST_KEPT": 100}.items():
            monkeypatch.setattr(int4_values, name, limit)
    channels = matrix(0, (37, k))
    channels[3], channels[4] = 0, abs(channels[4]) + 1
    source = lx.Tensor.from_array(channels if by_row else channels.T)
    loss = Loss("w", converted(source, FLOAT) if in_slabs else source)
    packed = int4_values.Int4Matrix(loss, by_row, int4_values.Recent())
    integers, scales = nibbles(packed.integers("q").numpy()), packed.scales("s").numpy()[..., None]
    zeros = nibbles(packed.zero_points("z").numpy())[:, : scales.shape[1], None]
    restored = ((integers - zeros) * scales).reshape(37, -1)[:, :k]
    assert (
        abs(restored - channels) <= 0.5001 * scales.repeat(packed.block_size).reshape(37, -1)[:, :k]
    ).all()
    assert_error(loss, restored, channels)
