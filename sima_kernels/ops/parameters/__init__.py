"""Scales, zero points and biases, which quant and dequant share.

`field` reads them, `rules` says which values are allowed, `operands` decides their types, and
`conversion` finds the one that belongs to an element.
"""

from sima_kernels.ops.parameters.conversion import ScaledConversion, ScaleParams
from sima_kernels.ops.parameters.field import Parameter

__all__ = ["Parameter", "ScaleParams", "ScaledConversion"]
