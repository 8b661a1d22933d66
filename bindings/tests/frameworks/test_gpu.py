"""What only a GPU can show: streams, graphs, and the tensors of PyTorch, CuPy and JAX."""

import os

import cupy
import macrotile
import macrotile.torch
import numpy as np
import pytest
import torch

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")


def integers(*shape):
    return torch.randint(-2, 3, shape, device="cuda").bfloat16()


def exact(a, b):
    return (a.cpu().double() @ b.cpu().double()).to(a.dtype).cuda()


@pytest.fixture
def enabled():
    macrotile.torch.enable()
    yield
    macrotile.torch.disable()


def test_work_follows_the_current_stream():
    # Odd sizes and a long k, so that each call needs workspace.
    a, b = integers(65, 8191), integers(8191, 63)
    expected = exact(a, b)
    macrotile.matmul(a, b)
    torch.cuda.synchronize()
    results = []
    for factor in (1, 2):
        with torch.cuda.stream(torch.cuda.Stream()):
            late = torch.zeros_like(a)
            torch.cuda._sleep(50_000_000)
            late += factor * a
            results += [(factor, macrotile.matmul(late, b)) for _ in range(100)]
    torch.cuda.synchronize()
    assert all(torch.equal(result, factor * expected) for factor, result in results)


@pytest.mark.filterwarnings("error")
def test_a_graph_captures_a_shapes_first_call(enabled):
    a, b = integers(129, 4099).half(), integers(4099, 131).half()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = a @ b
    for _ in range(2):
        a.copy_(integers(129, 4099))
        graph.replay()
        assert torch.equal(result, exact(a, b))


@pytest.mark.filterwarnings("error")
def test_a_graph_captures_a_repeated_shape_with_its_workspace(enabled):
    a, b = integers(65, 8191), integers(8191, 63)
    torch.mm(a, b)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = a @ b
    # These would take the graph's memory if it had been given back.
    bystanders = [torch.ones(1 << power, device="cuda") for power in range(8, 22) for _ in range(4)]
    a.copy_(integers(65, 8191))
    graph.replay()
    assert torch.equal(result, exact(a, b))
    assert all(bystander.eq(1).all() for bystander in bystanders)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("is_first_call", [True, False])
@pytest.mark.parametrize("kind", ["halves", "interleaved", "copied", "scalars"])
def test_a_graph_captures_fused_calls(kind, is_first_call):
    m, n, k = 200 + 8 * is_first_call, 136, 48
    x, w, c, bias = integers(m, k), integers(k, 2 * n), integers(m, n), integers(n).float()
    aux, scalars = torch.empty_like(c), torch.ones(2, device="cuda")
    b, gate = (w[:, ::2], w[:, 1::2]) if kind == "interleaved" else (w[:, :n], w[:, n:])
    if kind == "copied":
        aux, gate = aux.T.contiguous().T, gate.T.contiguous().T
    options = {"gate": gate}
    if kind == "scalars":
        options = {"c": c, "bias": bias, "alpha": scalars[0], "beta": scalars[1:]}

    def compute():
        return macrotile.matmul(x, b, aux=aux, activation="relu", **options)

    if not is_first_call:
        compute()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = compute()
    for alpha, beta in ((2, -1), (1, 0)):
        x.copy_(integers(m, k))
        scalars.copy_(torch.tensor([alpha, beta]))
        graph.replay()
        # These sums are at most 192, which bfloat16 holds exactly.
        if kind == "scalars":
            argument, factor = alpha * exact(x, b).float() + beta * c + bias, 1
        else:
            argument, factor = exact(x, gate).float(), exact(x, b).float()
        assert torch.equal(aux, argument.bfloat16())
        assert torch.equal(result, (argument.relu() * factor).bfloat16())


@pytest.mark.parametrize("activation", ["gelu", "gelu_erf", "silu"])
def test_a_large_layer_with_each_activation(activation):
    x, w, bias = integers(1024, 512) / 8, integers(2048, 512) / 4, integers(2048)
    argument = (x.double() @ w.double().T + bias).float()
    form = "tanh" if activation == "gelu" else "none"
    functions = torch.nn.functional
    silu = activation == "silu"
    expected = functions.silu(argument) if silu else functions.gelu(argument, approximate=form)
    result = macrotile.matmul(x, w.T, bias=bias, activation=activation)
    torch.testing.assert_close(result, expected.bfloat16())


def test_a_repeated_shape_runs_out_of_memory_as_pytorch_does(enabled):
    a = integers(16384, 8)
    held = a @ a.T
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + held.nbytes // 2
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        with pytest.raises(torch.cuda.OutOfMemoryError):
            torch.mm(a, a.T)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


def test_cupy_arrays_on_their_stream():
    with cupy.cuda.Stream(non_blocking=True):
        a = cupy.asarray(np.arange(40 * 30, dtype=np.float32).reshape(40, 30) % 5)
        for left, right in ((a, a.T), (a[::2, ::-3], a[:10])):
            result = macrotile.matmul(left, right)
            np.testing.assert_array_equal(result.get(), left.get() @ right.get())


def test_a_packed_weight_in_a_graph_and_with_cupy():
    a, weight = integers(3, 200).half(), macrotile.quantize(integers(200, 70).half(), "mxfp4")
    expected, graph = exact(a, weight.dequantize()), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = macrotile.matmul(a, weight)
    graph.replay()
    assert torch.equal(result, expected)

    own = macrotile.quantize(cupy.from_dlpack(weight.dequantize()), "mxfp4")
    assert torch.equal(torch.from_dlpack(own.dequantize()), weight.dequantize())
    for b in (weight, own):
        assert torch.equal(torch.from_dlpack(macrotile.matmul(cupy.from_dlpack(a), b)), expected)


class Foreign:
    def __init__(self, tensor):
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


def test_any_dlpack_tensor():
    a, b = integers(40, 60)[::2, ::2], integers(30, 50)
    result = torch.from_dlpack(macrotile.matmul(Foreign(a), Foreign(b)))
    assert torch.equal(result, exact(a, b))
    assert torch.equal(macrotile.matmul(a, Foreign(b)), exact(a, b))


def test_jax_arrays():
    import jax

    host = np.arange(12, dtype=np.float32).reshape(3, 4)
    result = macrotile.matmul(jax.device_put(host), jax.device_put(host.T))
    assert isinstance(result, jax.Array)
    np.testing.assert_array_equal(np.asarray(result), host @ host.T)


def test_large_numpy_arrays():
    a = np.random.default_rng(0).integers(-4, 5, (3001, 4099)).astype(np.float64)
    np.testing.assert_array_equal(macrotile.matmul(a, a.T), a @ a.T)
