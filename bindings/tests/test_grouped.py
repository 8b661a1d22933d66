"""`grouped_matmul` against a loop over the groups. Small integers make every result exact."""

import macrotile
import ml_dtypes
import numpy as np
import pytest

FORMS = ["rows", "k", "columns"]


def random_offsets(rng, groups, length):
    """Ragged, empty and single-row groups, which often stop short of the end."""
    sizes = rng.choice([0, 1, 2, 7, 33, 70, 150], groups)
    return np.minimum(np.cumsum(sizes), length).astype(np.int32)


def integers(rng, shape, dtype, transposed=False):
    if transposed:
        return integers(rng, (*shape[:-2], shape[-1], shape[-2]), dtype).swapaxes(-1, -2)
    return rng.integers(-1, 2, shape).astype(dtype)


def operands(rng, form, dtype, sizes, groups, transposed=(False, False)):
    m, n, k = sizes
    a_shape = (groups, m, k) if form == "columns" else (m, k)
    b_shape = (groups, k, n) if form == "rows" else (k, n)
    offsets = random_offsets(rng, groups, {"rows": m, "k": k, "columns": n}[form])
    a = integers(rng, a_shape, dtype, transposed[0])
    return a, integers(rng, b_shape, dtype, transposed[1]), offsets


def by_loop(a, b, offsets, finish=lambda x, group: x):
    """`finish` gets a whole product, of which the group's part is kept."""
    a, b = a.astype(np.float64), b.astype(np.float64)
    spans = [slice(*ends) for ends in zip([0, *offsets], offsets, strict=False)]
    if a.ndim == b.ndim:
        return np.stack([finish(a[:, it] @ b[it], group) for group, it in enumerate(spans)])
    result = np.zeros((a.shape[-2], b.shape[-1]))
    for group, span in enumerate(spans):
        whole = a @ b[group] if b.ndim == 3 else a[group] @ b
        part = np.s_[span] if b.ndim == 3 else np.s_[:, span]
        result[part] = finish(whole, group)[part]
    return result


def assert_equal(found, expected):
    np.testing.assert_array_equal(found.astype(np.float64), expected)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("transposed", [(False, False), (False, True), (True, False)])
def test_each_form_in_each_layout(form, transposed):
    rng = np.random.default_rng(1)
    for sizes, groups in [((200, 136, 104), 6), ((37, 29, 75), 4), ((64, 64, 64), 1)]:
        a, b, offsets = operands(rng, form, np.float16, sizes, groups, transposed)
        assert_equal(macrotile.grouped_matmul(a, b, offsets), by_loop(a, b, offsets))


@pytest.mark.parametrize(
    ("form", "dtype"),
    [("rows", ml_dtypes.float8_e4m3fn), ("k", np.int8), ("columns", np.float32), ("k", np.float64)],
)
def test_other_types(form, dtype):
    rng = np.random.default_rng(2)
    a, b, offsets = operands(rng, form, dtype, (80, 48, 112), 5, (False, True))
    assert_equal(macrotile.grouped_matmul(a, b, offsets), by_loop(a, b, offsets))


@pytest.mark.parametrize("form", FORMS)
def test_each_group_has_its_own_bias_and_scales(form):
    rng = np.random.default_rng(3)
    a, b, offsets = operands(rng, form, np.float16, (72, 40, 48), 4)
    bias = integers(rng, (4, 40), np.float16)
    scale_a, scale_b = integers(rng, (72, 1), np.float32), integers(rng, (4, 1, 40), np.float32)
    found = macrotile.grouped_matmul(
        a, b, offsets, bias=bias, scale_a=scale_a, scale_b=scale_b, activation="relu"
    )
    expected = by_loop(
        a, b, offsets, lambda x, g: np.maximum(x * scale_a * scale_b[g] + bias[g], 0)
    )
    assert_equal(found, expected)

    one_each = np.arange(4, dtype=np.float32).reshape(4, 1, 1)
    found = macrotile.grouped_matmul(a, b, offsets, scale_b=one_each)
    assert_equal(found, by_loop(a, b, offsets, lambda x, group: x * group))


def test_an_empty_group_of_k_keeps_what_it_accumulates_into():
    rng = np.random.default_rng(4)
    a, b, _ = operands(rng, "k", np.float16, (24, 16, 40), 3)
    offsets, total = np.array([13, 13, 40], np.int32), integers(rng, (3, 24, 16), np.float16)
    expected = total + by_loop(a, b, offsets)
    macrotile.grouped_matmul(a, b, offsets, c=total, out=total)
    assert_equal(total, expected)


@pytest.mark.parametrize("transposed", [(False, False), (True, False), (False, True)])
def test_nan_in_a_neighbouring_group_of_k_stays_there(transposed):
    rng = np.random.default_rng(5)
    a, b, _ = operands(rng, "k", np.float16, (40, 24, 208), 3, transposed)
    offsets = np.array([13, 150, 205], np.int32)
    expected = by_loop(a, b, offsets)[1]
    a[:, :13] = a[:, 150:] = b[:13] = b[150:] = np.nan
    assert_equal(macrotile.grouped_matmul(a, b, offsets)[1], expected)


@pytest.mark.parametrize("halves", [np.s_[..., :24], np.s_[..., ::2]], ids=["halves", "alternate"])
def test_an_expert_layer_gathers_gates_and_scatters(halves):
    rng = np.random.default_rng(6)
    tokens, both = integers(rng, (30, 40), np.float16), integers(rng, (5, 40, 48), np.float16)
    rows, places = rng.integers(0, 30, 90, np.int32), rng.permutation(90).astype(np.int32)
    offsets = np.array([10, 10, 11, 60, 85], np.int32)
    gate, up = both[halves], both[..., ::-1][halves][..., ::-1]
    found = macrotile.grouped_matmul(
        tokens, up, offsets, gate=gate, activation="relu", rows=rows, out_rows=places
    )
    gathered = tokens[rows]
    expected = np.maximum(by_loop(gathered, gate, offsets), 0) * by_loop(gathered, up, offsets)
    assert_equal(found[places], expected)


def test_arrays_of_any_strides_are_copied():
    rng = np.random.default_rng(7)
    a, b, offsets = operands(rng, "rows", np.float16, (50, 16, 24), 3)
    bias, rows = integers(rng, (3, 32), np.float16)[::-1, ::2], np.arange(50, dtype=np.int32)[::-1]
    spaced, out = np.repeat(offsets, 2)[::2], np.ones((16, 50), np.float16).T
    macrotile.grouped_matmul(np.asfortranarray(a), b[::-1], spaced, bias=bias, rows=rows, out=out)
    assert_equal(out, by_loop(a[::-1], b[::-1], offsets, lambda x, group: x + bias[group]))


def test_thousands_of_groups():
    rng = np.random.default_rng(8)
    offsets = np.cumsum(rng.random(3000) < 0.02).astype(np.int32)
    a, b = integers(rng, (70, 8), np.float16), integers(rng, (3000, 8, 8), np.float16)
    offsets = np.minimum(offsets, 70)
    assert_equal(macrotile.grouped_matmul(a, b, offsets), by_loop(a, b, offsets))


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"offsets": [5, 3]}, "offsets: end 1 is 3, and must be from 5 to 8"),
        ({"offsets": [-1, 3]}, "offsets: end 0 is -1"),
        ({"offsets": [5, 9]}, "offsets: end 1 is 9"),
        ({"offsets": [1, 2, 3]}, "cannot be multiplied in 3 groups"),
        ({"rows": [0, 8, 1, 1, 1, 1]}, "rows: index 1 is 8"),
        ({"out_rows": [0, 1, 2, 3, 4, 5, 6, 6]}, "out_rows: index 7 is 6, as an earlier one is"),
    ],
)
def test_the_host_refuses_bad_offsets_and_indices(changed, message):
    given = {name: np.array(it, np.int32) for name, it in ({"offsets": [2, 5]} | changed).items()}
    with pytest.raises(ValueError, match=message):
        macrotile.grouped_matmul(np.ones((8, 4), "f"), np.ones((2, 4, 4), "f"), **given)
