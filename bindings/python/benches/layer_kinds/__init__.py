"""The kinds of layer that `layers.py` times, by their names in its list."""

from . import fused, grouped, quantised

KINDS = fused.KINDS | grouped.KINDS | quantised.KINDS
