"""Slow, plain NumPy oracles. Nothing in this package imports the product."""

from tests.reference.bits import assert_same_bits

__all__ = ["assert_same_bits"]
