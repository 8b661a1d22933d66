"""Products as any PyTorch program has them."""

import torch


def integers(*shape, dtype):
    return torch.randint(-1, 2, shape).to(dtype).cuda()


def check(found, a, b):
    assert torch.equal(found.cpu().cdouble(), a.cpu().cdouble() @ b.cpu().cdouble()), a.dtype


for dtype in (torch.half, torch.bfloat16, torch.float, torch.double, torch.cfloat, torch.cdouble):
    for batch in ((), (3,)):
        a, b = integers(*batch, 65, 33, dtype=dtype), integers(*batch, 33, 47, dtype=dtype)
        check(a @ b, a, b)

torch.set_float32_matmul_precision("high")
a, b = (integers(64, 64, dtype=torch.float).requires_grad_() for _ in range(2))
gradient = integers(64, 64, dtype=torch.float)
(a @ b).backward(gradient)
check(a.grad, gradient, b.T)
check(b.grad, a.T, gradient)

a, b = integers(1025, 255, dtype=torch.half), integers(255, 1023, dtype=torch.half)
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    result = a @ b
a.neg_()
graph.replay()
check(result, a, b)
