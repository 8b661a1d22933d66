"""A linear layer with a packed weight."""

from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from .. import _transfer, matmul
from .._packing import LINE_ALIGNMENT, Packing
from .._weights import PackedWeight
from .packed import identity


class QuantizedLinear(torch.nn.Module):  # type: ignore[misc]
    """`x @ weight + bias`, for a `PackedWeight` of (in, out).

    `x` is rounded to the weight's type, and the result has the type that `x` had.
    """

    def __init__(self, weight: PackedWeight, bias: Any = None) -> None:
        super().__init__()
        if weight.ndim != 2:
            raise ValueError(f"weight has shape {list(weight.shape)}, and must be (in, out)")
        self.packing, (self.in_features, self.out_features) = weight.packing, weight.shape
        lines = _transfer.aligned(torch.as_tensor(weight.lines), LINE_ALIGNMENT)
        self.register_buffer("lines", lines)
        # `to(dtype)` leaves the lines as they are, and this remembers what it asked for.
        dtype = _transfer.type_in(lines, self.packing.dtype)
        self.register_buffer("type_marker", lines.new_empty(0, dtype=dtype), persistent=False)
        if bias is not None and not isinstance(bias, torch.nn.Parameter):
            bias = torch.nn.Parameter(bias, requires_grad=False)
        self.register_parameter("bias", bias)
        # The order of `weight`: `Conv1D` has (in, out), and `Linear` the reverse.
        self.has_inputs_first = False

    @property
    def packed_weight(self) -> PackedWeight:
        return PackedWeight(self.lines, self.packing)

    @property
    def weight(self) -> Any:
        """For code that reads the replaced layer's. It is decoded for each use of its values."""
        return self._decode() if torch.compiler.is_compiling() else _DecodedOnUse(self)

    def forward(self, x: Any) -> Any:
        device = x.device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else x.dtype
        own, bias = getattr(torch, self.packing.dtype), self.bias
        if dtype is own is x.dtype and (bias is None or bias.dtype is own):
            return matmul(x, self.packed_weight, bias=bias)
        if not x.is_floating_point():
            raise TypeError(f"the input is {x.dtype}, and must be of floats")
        bias = None if bias is None else bias.float()
        out_dtype = own if dtype is own else torch.float32
        return matmul(x.to(own), self.packed_weight, bias=bias, out_dtype=out_dtype).to(dtype)

    def extra_repr(self) -> str:
        sizes = f"in_features={self.in_features}, out_features={self.out_features}"
        return f"{sizes}, bias={self.bias is not None}, packing={self.packing.name}"

    def _decode(self) -> Any:
        values = matmul(
            identity(self.packing.name, self.in_features, self.lines), self.packed_weight
        )
        return (values if self.has_inputs_first else values.T).to(self.type_marker.dtype)

    def _header(self) -> bytes:
        return self.packing.header([self.out_features])

    def __getstate__(self) -> dict[str, Any]:
        return {**super().__getstate__(), "packing": self._header().decode()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state | {"packing": Packing.from_header(state["packing"].encode())[0]})

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        # As a tensor, it can go in a safetensors file.
        header = torch.tensor(list(self._header()), dtype=torch.uint8, device="cpu")
        destination[f"{prefix}header"] = header

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        header, key, errors = state.pop(f"{prefix}header", None), f"{prefix}lines", others[-1]
        if key in state:
            try:
                self._check_saved(header, state[key])
            except ValueError as error:
                errors.append(f"{key}: {error}")
                return
            # With `assign=True` the layer keeps this tensor, which may lie in a mapped file.
            state[key] = _transfer.aligned(state[key], LINE_ALIGNMENT)
        super()._load_from_state_dict(state, prefix, *others)

    def _check_saved(self, header: Any, lines: Any) -> None:
        """Lines of two packings can have one size, so only the header tells them apart."""
        if header is None or header.dtype is not torch.uint8 or lines.dtype is not torch.int8:
            raise ValueError("packed lines must be int8, and have their uint8 header beside them")
        saved, _ = Packing.from_header(bytes(header.tolist()))
        if saved != self.packing:
            raise ValueError(
                f"it is {saved.name} with {saved.k} inputs,"
                f" and the layer is {self.packing.name} with {self.packing.k}"
            )


class _DecodedOnUse(torch.Tensor):  # type: ignore[misc]
    """A layer's weight. Models often ask for only its type or device, which costs nothing."""

    def __new__(cls, layer: QuantizedLinear) -> Any:
        k, n = layer.in_features, layer.out_features
        shape, strides = ((k, n), (n, 1)) if layer.has_inputs_first else ((n, k), (1, n))
        tensor = torch.Tensor._make_wrapper_subclass(
            cls, shape, strides, dtype=layer.type_marker.dtype, device=layer.lines.device
        )
        tensor.layer = layer
        return tensor

    @classmethod
    def __torch_function__(
        cls, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        # Having this method keeps PyTorch's fused transformer layers from bypassing `forward`.
        with torch._C.DisableTorchFunctionSubclass():
            return function(*args, **(kwargs or {}))

    @classmethod
    def __torch_dispatch__(
        cls, operator: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = kwargs or {}
        is_first_written = operator._schema.is_mutable and "out" not in kwargs
        if isinstance(args[0] if is_first_written else kwargs.get("out"), cls):
            raise TypeError("a quantised layer's weight is read-only")
        args, kwargs = tree_map_only(cls, lambda it: it.layer._decode(), (args, kwargs))
        return operator(*args, **kwargs)
