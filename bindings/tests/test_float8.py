"""Block scales, mixed float8 types and float8 results, against NumPy."""

import math

import ml_dtypes
import numpy as np
import pytest
from arrays import integers, rng
from macrotile import grouped_matmul, matmul
from numpy.testing import assert_array_equal

E4M3, E5M2 = ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2
# Every last block is ragged.
M, N, K = 131, 140, 300


def blocks(shape, sides):
    """Scales for blocks with these sides, and each element's own."""
    counts = [math.ceil(length / side) for length, side in zip(shape[-2:], sides, strict=True)]
    scales = rng.integers(1, 12, (*shape[:-2], *counts)).astype("f4") / 4
    spread = scales.repeat(sides[0], -2).repeat(sides[1], -1)
    return scales, spread[..., : shape[-2], : shape[-1]]


def factor(shape, sides, dtype=E4M3):
    """Its codes, its scales and its values."""
    codes, (scales, spread) = integers(*shape), blocks(shape, sides)
    return codes.astype(dtype), scales, codes * spread.astype(float)


LAYOUTS = {
    "rows": lambda x: x,
    "columns": np.asfortranarray,
    "strided": lambda x: x.repeat(2, -1).repeat(3, -2)[..., ::3, ::2],
    "reversed": lambda x: x[..., ::-1, ::-1].copy()[..., ::-1, ::-1],
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("heights", [(1, 128), (128, 1), (1, 1), (128, 128)], ids=str)
def test_block_scales(heights, layout):
    a, scale_a, left = factor((M, K), (heights[0], 128))
    b, scale_b, right = factor((K, N), (128, heights[1]), E5M2)
    scales = {"scale_a": LAYOUTS[layout](scale_a), "scale_b": LAYOUTS[layout](scale_b)}
    assert_array_equal(matmul(a, b, **scales, out_dtype="f4"), left @ right)
    out = np.empty((M, N), "f4", order="F")
    assert_array_equal(matmul(a, b, **scales, out=out), left @ right)


@pytest.mark.parametrize("other", [(), (M, 1)], ids=str)
def test_scales_broadcast_along_k_beside_block_scales(other):
    a, (b, scale_b, right) = integers(M, K), factor((K, N), (128, 128))
    scale_a = np.array(integers(*other))
    found = matmul(a.astype(E4M3), b, scale_a=scale_a, scale_b=scale_b, out_dtype="f4")
    assert_array_equal(found, a @ right * scale_a)


@pytest.mark.parametrize("layout", ["rows", "columns"])
@pytest.mark.parametrize(
    "shapes",
    [((2, 3, 5), ()), ((3, 1), ()), ((3, 5), (3,)), ((5,), (2,)), ((2, 1, 5), (3,))],
    ids=str,
)
def test_block_scales_with_batches(shapes, layout):
    a, scale_a, left = factor((*shapes[0], K), (1, 128))
    b, scale_b, right = factor((*shapes[1], K, N), (128, 128))
    found = matmul(a, b, scale_a=LAYOUTS[layout](scale_a), scale_b=scale_b, out_dtype="f4")
    assert_array_equal(found, left @ right)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_block_scales_with_a_gate(layout):
    a, scale_a, left = factor((5, K), (1, 128))
    (b, scale_b, right), (gate, gate_scale, gates) = (factor((K, N), (128, 128)) for _ in range(2))
    scales = {"scale_a": scale_a, "scale_b": scale_b, "gate_scale": LAYOUTS[layout](gate_scale)}
    found = matmul(a, b, gate=gate, activation="relu", **scales, out_dtype="f4")
    assert_array_equal(found, (np.maximum(left @ gates, 0) * (left @ right)).astype("f4"))


def test_block_scales_with_alternate_columns_as_the_gate():
    a, scale_a, left = factor((5, K), (1, 128))
    w, scales, values = factor((K, 2 * N), (128, 1))
    given = {"scale_a": scale_a, "scale_b": scales[:, 1::2], "gate_scale": scales[:, ::2]}
    found = matmul(a, w[:, 1::2], gate=w[:, ::2], **given, out_dtype="f4")
    assert_array_equal(found, ((left @ values[:, ::2]) * (left @ values[:, 1::2])).astype("f4"))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("heights", [(1, 128), (1, 1), (128, 128)], ids=str)
def test_block_scales_with_groups_of_rows(heights, layout):
    # There are as many groups as blocks along k.
    ends, owners = np.array([3, 3, M], "i4"), np.repeat([0, 2], [3, M - 3])
    a, scale_a, left = factor((M, K), (heights[0], 128))
    b, scale_b, right = factor((3, K, N), (128, heights[1]))
    scales = {"scale_a": LAYOUTS[layout](scale_a), "scale_b": LAYOUTS[layout](scale_b)}
    found = grouped_matmul(a, b, ends, **scales, out_dtype="f4")
    assert_array_equal(found, (left @ right)[owners, np.arange(M)])


@pytest.mark.parametrize("width", [1, 128])
def test_block_scales_with_groups_of_columns(width):
    ends, owners = np.array([7, 7, N], "i4"), np.repeat([0, 2], [7, N - 7])
    a, scale_a, left = factor((3, M, K), (128, 128))
    b, scale_b, right = factor((K, N), (128, width))
    if width == 1:
        with pytest.raises(ValueError, match="scale_b .* is ambiguous"):
            grouped_matmul(a, b, ends, scale_a=scale_a, scale_b=scale_b)
        scale_b = scale_b[None]
    found = grouped_matmul(a, b, ends, scale_a=scale_a, scale_b=scale_b, out_dtype="f4")
    assert_array_equal(found, (left @ right)[owners, :, np.arange(N)].T)


@pytest.mark.parametrize("types", [(E4M3, E5M2, E4M3), (E5M2, E4M3, E5M2), (E4M3, E4M3, E5M2)])
@pytest.mark.parametrize("shapes", [((), ()), ((3, 1), (2,))], ids=["one", "launches"])
def test_a_float8_result_with_its_scale_and_amax(types, shapes):
    a, b, bias = integers(*shapes[0], 9, 40), integers(*shapes[1], 40, 21), integers(21)
    exact, amax = a @ b + bias, np.full(1, 1e9, "f4")
    options = {"bias": bias, "out_dtype": types[2], "scale_out": np.float32(0.375), "amax": amax}
    found = matmul(a.astype(types[0]), b.astype(types[1]), **options)
    assert found.dtype == types[2] and amax == abs(exact).max()
    assert_array_equal(found, (0.375 * exact).astype(types[2]))


def test_a_float8_result_saturates_and_amax_does_not():
    a, amax = np.full((2, 64), 4, E4M3), np.zeros((), ">f4")
    assert_array_equal(matmul(a, -a.T, out_dtype=E4M3, amax=amax).astype("f4"), -448)
    assert amax == 1024


def test_a_grouped_float8_result():
    a, b, amax = integers(9, 40), integers(2, 40, 21), np.full(1, 1e9, "f4")
    exact = np.concatenate([a[:2] @ b[0], a[2:7] @ b[1], np.zeros((2, 21))])
    options = {"out_dtype": E4M3, "scale_out": np.float32(2), "amax": amax}
    found = grouped_matmul(a.astype(E4M3), b.astype(E5M2), np.array([2, 7], "i4"), **options)
    assert_array_equal(found, (2 * exact).astype(E4M3))
    assert amax == abs(exact).max()


@pytest.mark.parametrize(
    "shapes", [((0, 8), (8, 4)), ((0, 3, 8), (8, 4)), ((3, 0), (0, 4))], ids=str
)
def test_the_amax_of_nothing_is_zero(shapes):
    amax = np.ones((), "f4")
    matmul(*(np.ones(shape, E4M3) for shape in shapes), out_dtype=E4M3, amax=amax)
    assert amax == 0


def test_refusals():
    a, b, one = np.ones((4, K), E4M3), np.ones((K, N), E4M3), np.ones(1, "f4")
    narrow = {"out_dtype": E4M3}
    mistakes = [
        (ValueError, r"scale_a has shape .* for blocks \[4, 3\]", {"scale_a": integers(4, 2)}),
        (ValueError, r"scale_b has shape .* or \[3, 2\]", {"scale_b": integers(3, 3)}),
        (ValueError, "scale_a has shape", {"scale_a": integers(3), "scale_b": one}),
        (ValueError, "scale_a: the other factor has block", {"scale_b": integers(3, 2)}),
        (ValueError, "scale_out: it goes with a result of 8-bit floats", {"scale_out": one}),
        (ValueError, "amax: it goes with a result of 8-bit floats", {"amax": one}),
        (ValueError, "amax has shape", narrow | {"amax": integers(2)}),
        (ValueError, "amax is read-only", narrow | {"amax": np.float32(0)}),
        (ValueError, "amax: it overlaps scale_out", narrow | {"amax": one, "scale_out": one}),
        (TypeError, "amax is float64", narrow | {"amax": np.zeros(1)}),
        (TypeError, "cannot give float8_e4m3fnuz", {"out_dtype": "float8_e4m3fnuz"}),
    ]
    for error, message, options in mistakes:
        with pytest.raises(error, match=message):
            matmul(a, b, **options)
    with pytest.raises(ValueError, match="offsets: block scales take no groups of k"):
        grouped_matmul(a, b, np.array([K], "i4"), scale_a=integers(4, 3), scale_b=one)
