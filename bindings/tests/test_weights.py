"""Packed weights with NumPy: their values, their products and their files."""

import copy
import os
import pickle
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from arrays import integers, rng
from macrotile import PackedWeight, _packing, grouped_matmul, matmul, quantize
from numpy.testing import assert_allclose, assert_array_equal

BF16 = ml_dtypes.bfloat16
# The worst error of each, as a share of its group's largest magnitude.
ERRORS = {"int4": 1 / 14, "int4_zeros": 1 / 14, "int8": 1 / 120, "f8e4m3": 1 / 25, "mxfp4": 1 / 4}


def weight(*shape, dtype=np.float16):
    """Its magnitude changes along k and from column to column."""
    sizes = 2.0 ** rng.integers(-2, 3, (*shape[:-2], shape[-2] // 32 + 1, shape[-1]))
    return (rng.normal(size=shape) * sizes.repeat(32, -2)[..., : shape[-2], :]).astype(dtype)


def values(packed):
    return packed.dequantize().astype(float)


def check(found, expected):
    assert found.shape == expected.shape
    assert_allclose(found, expected, rtol=0, atol=2e-6 * abs(expected).max(initial=0))


@pytest.mark.parametrize("dtype", [np.float16, BF16])
@pytest.mark.parametrize("format", ERRORS)
def test_a_weight_is_near_its_source_and_multiplies_as_its_values(format, dtype):
    a, b = integers(5, 200, dtype=dtype), weight(200, 37, dtype=dtype)
    packed = quantize(b, format, 32)
    assert (packed.shape, packed.dtype, packed.format) == (b.shape, dtype, format)
    assert packed.dequantize().dtype == dtype and packed.nbytes < 0.7 * b.nbytes
    source = b.astype(float)
    largest = np.maximum.reduceat(abs(source), range(0, 200, 32)).repeat(32, 0)[:200]
    assert (abs(values(packed) - source) <= ERRORS[format] * largest).all()
    check(matmul(a, packed, out_dtype="f4"), a.astype(float) @ values(packed))


def test_chunks_change_no_value_and_bound_the_memory(monkeypatch):
    b = weight(3, 512, 700)
    whole = quantize(b, "int4")
    assert whole.group_size == 128
    monkeypatch.setattr(_packing, "_CHUNK_VALUES", 5000)
    tracemalloc.start()
    in_chunks = quantize(np.broadcast_to(b, b.shape), "int4")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < whole.nbytes + 200_000
    assert_array_equal(in_chunks.lines, whole.lines)
    assert_array_equal(in_chunks.dequantize()[2], quantize(b[2], "int4").dequantize())


@pytest.mark.parametrize(
    "shapes",
    [
        ((70,), (70, 9)),
        ((2, 3, 4, 70), (70, 9)),
        ((3, 4, 70), (3, 70, 9)),
        ((2, 1, 4, 70), (3, 70, 1)),
        ((0, 70), (70, 9)),
        ((4, 70), (70, 0)),
        ((4, 0), (0, 9)),
        ((4, 1), (1, 9)),
        ((4, 1), (2, 1, 9)),
    ],
    ids=str,
)
def test_shapes(shapes):
    a, packed = integers(*shapes[0], dtype="f2"), quantize(weight(*shapes[1]), "int4", 64)
    check(matmul(a, packed, out_dtype="f4"), a @ values(packed))


def test_the_epilogue_and_any_layout():
    a, packed = integers(70, 12, dtype="f2").T[::2], quantize(weight(70, 9), "int8")
    given = {"bias": integers(9), "scale_a": integers(6, 1), "scale_b": integers(1, 9)}
    c, (out, aux) = integers(6, 9), (np.empty((6, 9), "f4", order="F") for _ in range(2))
    matmul(a, packed, out=out, aux=aux, c=c, alpha=2, activation="relu", **given)
    check(aux, 2 * given["scale_a"] * given["scale_b"] * (a @ values(packed)) + c + given["bias"])
    assert_array_equal(out, np.maximum(aux, 0))


@pytest.mark.parametrize("halves", [np.s_[:9, 9:], np.s_[::2, 1::2]], ids=["halves", "alternate"])
def test_slices_are_views_that_serve_as_b_and_gate(halves):
    a, packed = integers(5, 70, dtype="f2"), quantize(weight(70, 18), "int4")
    gate, b = packed[:, halves[0]], packed[..., halves[1]]
    assert np.shares_memory(b.lines, packed.lines)
    x = a @ values(packed)
    found = matmul(a, b, gate=gate, activation="relu", out_dtype="f4")
    check(found, np.maximum(x[:, halves[0]], 0) * x[:, halves[1]])


def test_groups():
    experts = [quantize(weight(70, 18), "mxfp4") for _ in range(3)]
    a, packed = integers(11, 70, dtype="f2"), PackedWeight.stack(experts)
    assert_array_equal(values(packed[1:][1]), values(experts[2]))
    ends, rows = np.array([4, 4, 9], "i4"), rng.integers(0, 11, 9).astype("i4")
    x = (a[rows] @ values(packed))[np.repeat([0, 2], [4, 5]), np.arange(9)]
    found = grouped_matmul(
        a, packed[..., 9:], ends, gate=packed[..., :9], rows=rows, out_dtype="f4"
    )
    check(found, x[:, :9] * x[:, 9:])

    a = integers(3, 5, 70, dtype="f2")
    by_columns = (a @ values(experts[0]))[np.repeat([0, 2], [4, 14]), :, np.arange(18)].T
    check(grouped_matmul(a, experts[0], np.array([4, 4, 18], "i4"), out_dtype="f4"), by_columns)


def test_refusals():
    a, b = integers(4, 64, dtype="f2"), weight(64, 8)
    packed, ends = quantize(b, "int4"), np.array([64], "i4")
    mistakes = [
        (TypeError, "float16 or bfloat16, not float32", lambda: quantize(b.astype("f4"), "int4")),
        (TypeError, "b is a list", lambda: quantize([[1.0]], "int4")),
        (ValueError, "b has shape", lambda: quantize(b[0], "int4")),
        (ValueError, "format.*int3.*int4.* f8e4m3", lambda: quantize(b, "int3")),
        (ValueError, "group_size: mxfp4 takes 32", lambda: quantize(b, "mxfp4", 64)),
        (ValueError, "group_size is -1", lambda: quantize(b, "int4", -1)),
        (ValueError, "b: it holds NaN", lambda: quantize(b * np.nan, "int8")),
        (TypeError, "b is float16, and a is bfloat16", lambda: matmul(a.astype(BF16), packed)),
        (ValueError, "cannot be multiplied", lambda: matmul(a[:, :60], packed)),
        (TypeError, "a is a PackedWeight", lambda: matmul(packed, b.T)),
        (TypeError, "c is a packed weight", lambda: matmul(a, b, c=packed)),
        (ValueError, "gate: .* packed as they are", lambda: matmul(a, packed, gate=b)),
        (ValueError, "gate: .* packed as they are", lambda: matmul(a, b, gate=packed)),
        (ValueError, "gate: .* packed as", lambda: matmul(a, packed, gate=quantize(b, "int8"))),
        (ValueError, "offsets: .* no groups of k", lambda: grouped_matmul(a, packed, ends)),
        (IndexError, "cut along k", lambda: packed[:32]),
        (IndexError, "forwards", lambda: packed[:, ::-1]),
        (IndexError, "forwards", lambda: packed[:, 0]),
        (IndexError, "too many", lambda: packed[:, :, :]),
        (ValueError, "one shape", lambda: PackedWeight.stack([packed, quantize(b, "int4", 64)])),
    ]
    for error, message, mistake in mistakes:
        with pytest.raises(error, match=message):
            mistake()


def test_files_pickles_and_copies_keep_a_weight(tmp_path):
    a, packed = integers(4, 70, dtype=BF16), quantize(weight(2, 70, 10, dtype=BF16), "f8e4m3", 64)
    view = packed[..., ::2]
    view.save(tmp_path / "w")
    restored = [PackedWeight.load(tmp_path / "w"), copy.deepcopy(view)]
    restored += [pickle.loads(pickle.dumps(view, protocol)) for protocol in (2, 4, 5)]
    for other in restored:
        assert other.packing == view.packing and not np.shares_memory(other.lines, view.lines)
        assert_array_equal(matmul(a, other), matmul(a, view))


def test_a_file_of_version_1_is_still_read(tmp_path):
    header = (
        b'{"version": 1, "dtype": "float16", "format": "int4", "group_size": 32, "shape": [8, 1]}'
    )
    # The codes 0 to 7, and then a scale of 2.
    line = bytes([0x20, 0x64, 0x31, 0x75]) + b"\x88" * 12 + b"\x00\x40" + bytes(14)
    (tmp_path / "w").write_bytes(b"macrotile packed weight\n" + header + b"\n" + line)
    assert_array_equal(values(PackedWeight.load(tmp_path / "w"))[:, 0], range(-16, 0, 2))


def test_damaged_foreign_and_later_files_are_refused(tmp_path):
    packed, path = quantize(weight(64, 4), "int4"), tmp_path / "w"
    packed.save(path)
    whole = path.read_bytes()
    for message, content in [
        ("is truncated", whole[:-1]),
        ("is too long", whole + b"\0"),
        ("header is damaged", whole[:40]),
        ("header is damaged", whole.replace(b"[64", b"[-64")),
        ("header is damaged.*int5", whole.replace(b"int4", b"int5")),
        ("is truncated", whole.replace(b" 4]", b" 4000000000000]")),
        ("has version 2, and", whole.replace(b'"version": 1', b'"version": 2')),
        ("is not a packed weight", pickle.dumps(packed)),
        ("is not a packed weight", b""),
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=message):
            PackedWeight.load(path)
    with pytest.raises(ValueError, match="has version 2"):
        pickle.loads(pickle.dumps(packed).replace(b'"version": 1', b'"version": 2'))


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError("No space left on device")

    (tmp_path / "w").write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match="No space"):
        quantize(weight(64, 4), "int4").save(tmp_path / "w")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"old"]
