"""A packed weight within one call."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ._native import Description


class PackedOperand:
    """It answers what the cache of launches asks of a tensor, so that plain calls pay nothing."""

    requires_grad = False

    def __init__(self, lines: Any, shape: tuple[int, ...], dtype: str) -> None:
        # The type has the packing, so no two formats share a launch.
        self.lines, self.shape, self.dtype = lines, shape, dtype

    def description(self, of_lines: Description) -> Description:
        address, _, _, (*groups, pitch, along_line), _ = of_lines
        return address, self.dtype, self.shape, (*groups, along_line, pitch), False

    def stride(self) -> Any:
        return self.lines.stride()

    def data_ptr(self) -> Any:
        return self.lines.data_ptr()

    def is_conj(self) -> bool:
        return False
