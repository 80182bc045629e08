"""Sums of products of bytes, which many CPUs take four at a time in each lane."""

from collections.abc import Callable, Sequence
from functools import partial, reduce
from operator import or_, sub

import numpy as np

from sima_kernels.ir.access import Addressed
from sima_kernels.ir.casts import alternate_bytes, pair, pair_dot
from sima_kernels.ir.expr import Expr, composite, literal
from sima_kernels.ir.fold import State
from sima_kernels.ir.index import Index, below, replaced
from sima_kernels.ir.nest import (
    ByteDot,
    ByteProduct,
    Formula,
    Nest,
    Read,
    Use,
    Words,
    constant,
    mapped,
)
from sima_kernels.ir.primitives import Op
from sima_kernels.ir.products import matrix_product
from sima_kernels.ir.views import broadcast
from sima_kernels.spec.dtypes import INT8, INT32, UINT8, UINT32, DType, integer

WORD_BYTES = 4
SIGN_BIT, SIGN_BITS = 0x80, 0x8080_8080
# Preparing a factor for the CPU pays if each of its values is then used at least so often.
MANY_USES = 8


def byte_product(a: Nest, b: Nest, batch: tuple[int, ...]) -> Formula:
    """The matrix product of two tensors of int8 or uint8, in int32."""
    product = _product(a, b, batch)
    if min(len(a.shape), len(b.shape)) < 2:
        return product
    rows, columns = product.shape[-2:]

    def repacked(instruction: ByteDot) -> Formula:
        if min(rows, columns) < MANY_USES:
            return _product(a, b, batch)
        if instruction is ByteDot.PAIRS:
            return _product(a, b, batch, by_pairs=True)
        return _for_instruction(a, b, partial(_product, batch=batch), instruction)

    def as_they_lie(instruction: ByteDot, vector_bytes: int) -> Formula:
        multiply = partial(_product, batch=batch, vector_bytes=vector_bytes)
        if min(rows, columns) < MANY_USES:
            return multiply(a, b)
        if instruction is ByteDot.PAIRS:
            # Pairs are quicker than words, but not by enough to transpose the larger factor.
            return multiply(a, b) if columns > rows else repacked(instruction)
        return _for_instruction(a, b, multiply, instruction)

    product.pattern = ByteProduct(repacked, as_they_lie)
    return product


def _for_instruction(
    a: Nest, b: Nest, multiply: Callable[[Nest, Nest], Formula], instruction: ByteDot
) -> Formula:
    """The product, from factors that the instruction takes as they are.

    Flipping a byte's top bit and its signedness adds a constant to it. What that adds to the
    product is the same all along a row or a column, so it is found once for each.
    """
    if b.type is (a.type if instruction is ByteDot.MIXED else UINT8):
        moved = _for_instruction(a, mapped(_flipped, b), multiply, instruction)
        excess = _product(a, _flipped_zeros((a.shape[-1], 1), b.type), a.shape[:-2])
    elif instruction is ByteDot.SIGNED and a.type is UINT8:
        moved = multiply(mapped(_flipped, a), b)
        excess = _product(_flipped_zeros((1, a.shape[-1]), a.type), b, b.shape[:-2])
    else:
        return multiply(a, b)
    return mapped(sub, moved, broadcast(excess, moved.shape))


def _flipped(byte: Expr) -> Expr:
    return (byte.bits() ^ SIGN_BIT).bits(signed=not byte.type.signed)


def _flipped_zeros(shape: tuple[int, ...], type: DType) -> Nest:
    return Formula(shape, integer(8, not type.signed), (), lambda at: _flipped(literal(0, type)))


def _product(
    a: Nest, b: Nest, batch: tuple[int, ...], *, by_pairs: bool = False, vector_bytes: int = 0
) -> Formula:
    def merge(first: State, second: State) -> State:
        return (first[0] + second[0],)

    axes = len(a.shape) - 1, max(len(b.shape) - 2, 0)
    factors, add = grouped((a, b), axes, by_pairs=by_pairs)
    if 0 < vector_bytes < a.shape[-1] and a.shape[-1] % vector_bytes:
        factors = (
            _in_vectors(a, axes[0], vector_bytes, drops_repeats=True),
            _in_vectors(b, axes[1], vector_bytes, drops_repeats=False),
        )
    return matrix_product(*factors, batch, INT32, literal(0, INT32), add, merge)


def grouped(
    factors: Sequence[Nest], axes: Sequence[int], *, by_pairs: bool
) -> tuple[tuple[Nest, Nest], Callable[..., Expr]]:
    """Two factors with the bytes along their axes in words, or else in pairs of int16, and the
    function that adds the products of two such values to a total."""
    a, b = map(_in_pairs if by_pairs else _in_words, factors, axes)
    if by_pairs:
        return (a, b), lambda total, x, y: total + pair_dot(x, y)
    a_signed, b_signed = (each.type.signed for each in factors)
    return (a, b), partial(_add_products, a_signed=a_signed, b_signed=b_signed)


def adds_byte_product(step: Expr, total: Expr, factors: Sequence[Expr]) -> bool:
    """Whether `step` is the int32 `total` plus the product of two bytes."""
    if step.op is not Op.ADD or step.type is not INT32 or total not in step.args:
        return False
    product = step.args[1] if step.args[0] is total else step.args[0]
    widened = {each.args[0] for each in product.args if each.op is Op.CONVERT}
    are_bytes = len(factors) == 2 and all(each.type in (INT8, UINT8) for each in factors)
    return are_bytes and product.op is Op.MUL and widened == set(factors)


def _in_words(source: Nest, axis: int) -> Nest:
    words = _in_groups(
        source, axis, WORD_BYTES, UINT32, lambda *four: _word([x.bits() for x in four])
    )
    words.pattern = Words()
    return words


def _in_vectors(source: Nest, axis: int, size: int, *, drops_repeats: bool) -> Nest:
    """Words that fill whole vectors of `size` bytes, of which the last overlaps the one before.

    In one factor, the bytes that are repeated must be zeros.
    """
    extent = source.shape[axis]
    whole, repeated = extent // size * size // WORD_BYTES, -extent % size
    mask = constant(np.where(np.arange(size) < repeated, 0, 0xFF).astype(np.uint8).view(np.uint32))

    def element(at: Index, read: Read, read_mask: Read) -> Expr:
        is_last = not below(at[axis], whole)
        first = WORD_BYTES * at[axis] - (repeated if is_last else 0)
        word = _word([read(replaced(at, axis, first + k)).bits() for k in range(WORD_BYTES)])
        return word & read_mask((at[axis] - whole,)) if is_last and drops_repeats else word

    shape = replaced(source.shape, axis, whole + size // WORD_BYTES)
    sources = (source, Use.ONCE), (mask, Use.ONCE)
    return Formula(shape, UINT32, sources, element, Words(), cost=Op.WORD.cost)


def _in_pairs(source: Nest, axis: int) -> Nest:
    return _in_groups(source, axis, 2, INT32, pair)


def _in_groups(
    source: Nest, axis: int, size: int, type: DType, join: Callable[..., Expr]
) -> Formula:
    """Each `size` bytes along an axis joined in one value. Zeros fill up the last group."""
    extent, zero = source.shape[axis], literal(0, source.type)

    def element(at: Index, read: Read) -> Expr:
        places = [size * at[axis] + k for k in range(size)]
        return join(*(read(replaced(at, axis, k)) if below(k, extent) else zero for k in places))

    shape = replaced(source.shape, axis, -(-extent // size))
    return Formula(shape, type, ((source, Use.ONCE),), element, cost=Op.WORD.cost)


def joined_bytes(four: Sequence[Expr]) -> Expr:
    return reduce(or_, (each.convert(UINT32) << 8 * k for k, each in enumerate(four)))


def _word(four: Sequence[Expr]) -> Expr:
    first = four[0]
    if all(each.op is Op.XOR and each.args[1].detail == SIGN_BIT for each in four):
        return _word([each.args[0] for each in four]) ^ SIGN_BITS
    if isinstance(first, Addressed) and not first.access.packed:
        beside = [first.access._replace(offset=first.access.offset + k) for k in range(WORD_BYTES)]
        if all((each.detail, each.args) == (at, first.args) for each, at in zip(four, beside)):
            return Addressed(Op.LOAD, UINT32, first.access._replace(type=UINT32), first.args)
    return composite(Op.WORD, joined_bytes(four), *four)


def _add_products(total: Expr, a: Expr, b: Expr, a_signed: bool, b_signed: bool) -> Expr:
    """An int32 plus the four products of the bytes of two words."""
    if a_signed and not b_signed:
        return _add_products(total, b, a, b_signed, a_signed)
    if not b_signed:
        # Flipping their top bits takes 128 off the bytes of b. `excess` is a times -128.
        excess = _add_products(total.like(0), a, b.like(SIGN_BITS), False, True)
        return _add_products(total - excess, a, b ^ SIGN_BITS, False, True)
    pairs = zip(_pairs(a, a_signed), _pairs(b, b_signed))
    definition = sum((pair_dot(*each) for each in pairs), total)
    return composite(Op.SIGNED_DOT if a_signed else Op.MIXED_DOT, definition, total, a, b)


def _pairs(word: Expr, signed: bool) -> list[Expr]:
    """A word's even bytes and its odd ones, as the halves of an int32."""
    if not signed:
        return [alternate_bytes(word, first) for first in (0, 1)]
    # Taking 128 off each half, as an addition that carries nothing into the other.
    biased = [alternate_bytes(word ^ SIGN_BITS, first).bits() for first in (0, 1)]
    return [((each + 0x7F80_7F80) ^ 0x8000_8000).bitcast(INT32) for each in biased]
