"""Pillow's passes on uint8. Their weights have 22 bits, and CPUs multiply bytes by shorter ones.

A word is four neighbouring pixels of one channel, as the bytes of a uint32.
"""

from collections.abc import Sequence
from functools import reduce
from operator import add

import numpy as np

from sima_kernels.ir.byte_products import WORD_BYTES, joined_bytes
from sima_kernels.ir.casts import alternate_bytes, cast, pair, pair_dot
from sima_kernels.ir.expr import Expr, composite
from sima_kernels.ir.fold import State
from sima_kernels.ir.index import Index, replaced
from sima_kernels.ir.nest import Formula, Nest, Read, Use
from sima_kernels.ir.primitives import Op
from sima_kernels.ir.resampling import is_along_row, is_computed, paired, repays_long_code, summed
from sima_kernels.ir.storage import PositionTable
from sima_kernels.ir.taps import PILLOW_BITS, Taps
from sima_kernels.ir.views import stored, transposed
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.dtypes import INT32, UINT8, UINT32
from sima_kernels.spec.strides import round_up

# For `pair_dot` a weight goes in two parts, of which the low one has this many bits.
_LOW_BITS = 11
# Filters of up to this many taps waste too much of their last word, and go by pairs.
_MAX_PAIRED = 6
# A step of more words would be slow to compile. Each step costs as much as half a word.
_MAX_STEP_WORDS, _STEP_COST = 6, 0.5
# Past this shrinking or this many taps, shuffling out each vector's words costs more than
# transposing the rows.
_STEEP, _MAX_SHUFFLED = 6, 16
# Rows fill the lanes of a vector if there are this many.
_ENOUGH_ROWS = 16


def pillow_pass(source: Nest, axis: int, taps: Taps) -> Nest:
    extent = source.shape[axis]
    if is_along_row(source, axis) and taps.width > _MAX_PAIRED:
        has_rows = axis > 0 and source.shape[axis - 1] >= _ENOUGH_ROWS
        if has_rows and (taps.width > _MAX_SHUFFLED or extent > _STEEP * len(taps.weights)):
            return _with_rows_in_lanes(source, axis, taps)
        fours = _widened(taps, WORD_BYTES, extent)
        if fours and repays_long_code(replaced(source.shape, axis, len(taps.weights)), axis):
            return _by_words(source, axis, fours)
    if pairs := _widened(taps, 2, extent):
        return _by_pairs(source, axis, pairs)

    def term(pixel: Expr, weight: Expr) -> State:
        return (pixel.convert(INT32) * weight,)

    return summed(source, axis, taps.positions, [taps.weights], term, _rounded)


def _rounded(total: Expr) -> Expr:
    return cast((total + (1 << (PILLOW_BITS - 1))) >> PILLOW_BITS, UINT8)


def _widened(taps: Taps, multiple: int, extent: int) -> Taps | None:
    """Neighbouring taps, with more of weight 0 up to a multiple, if the axis has room."""
    width = round_up(taps.width, multiple)
    if width > extent:
        return None
    starts = np.minimum(taps.positions[:, :1], extent - width)
    weights = np.zeros((len(starts), width), taps.weights.dtype)
    np.put_along_axis(weights, taps.positions - starts, taps.weights, 1)
    return Taps(starts + np.arange(width), weights)


def _by_pairs(source: Nest, axis: int, taps: Taps) -> Nest:
    def term(first: Expr, second: Expr, high: Expr, low: Expr) -> State:
        pixels = pair(first, second)
        return pair_dot(pixels, high), pair_dot(pixels, low)

    def finish(high: Expr, low: Expr) -> Expr:
        return _rounded((high << _LOW_BITS) + low)

    tables = [paired(part) for part in np.divmod(taps.weights, 1 << _LOW_BITS)]
    return summed(source, axis, taps.positions, tables, term, finish, taps_per_step=2)


def word_tables(weights: Array, count: int) -> list[Array]:
    """Rows of weights as the tables that `word_dot` reads, with a column for each `count` words."""
    tops = (weights + 0x8000) >> 16
    halves = tops, weights - (tops << 16)
    pairs = [paired(half[:, first::2]) for half in halves for first in (0, 1)]
    # With 128 added to each, the digits are the bytes of the sum.
    digits = [(((weights + 0x80_8080) >> shift) - 128).astype(np.int8) for shift in (16, 8, 0)]
    tables = pairs + [each.view(np.int32) for each in (tops.astype(np.int8), *digits)]
    return [table[:, word::count] for table in tables for word in range(count)]


def word_dot(words: Sequence[Expr], entries: Sequence[Expr]) -> Expr:
    """The sum of each byte of the words times its weight, from an entry of each of `word_tables`.

    Those hold the weights in three forms: as pairs of their high and low halves for `pair_dot`, the
    high halves as bytes for TOP_DOT, and as digits for WORD_DOT. The high halves of a filter add up
    to about 64, so two of their products fit an int16.
    """
    highs, lows, top_operands, operands = [], [], [], []
    for k, word in enumerate(words):
        high_even, high_odd, low_even, low_odd, tops, *digits = entries[k :: len(words)]
        even, odd = alternate_bytes(word, 0), alternate_bytes(word, 1)
        highs += [pair_dot(even, high_even), pair_dot(odd, high_odd)]
        lows += [pair_dot(even, low_even), pair_dot(odd, low_odd)]
        top_operands += [word, tops]
        operands += [word, *digits]
    top = composite(Op.TOP_DOT, reduce(add, highs) << 16, *top_operands)
    return composite(Op.WORD_DOT, reduce(add, lows) + top, *operands)


def _words_per_step(needed: int, available: int) -> int:
    """The steps may take more words than are needed, with weights of 0."""
    fitting = (n for n in range(1, _MAX_STEP_WORDS + 1) if round_up(needed, n) <= available)
    return min(fitting, key=lambda n: -(-needed // n) * (n + _STEP_COST))


def _by_words(source: Nest, axis: int, taps: Taps) -> Nest:
    """Four bytes cost no more to shuffle into a lane than two."""
    count = _words_per_step(taps.width // WORD_BYTES, taps.width // WORD_BYTES)
    pixels = count * WORD_BYTES

    def term(*given: Expr) -> State:
        words = [joined_bytes(given[k : k + WORD_BYTES]) for k in range(0, pixels, WORD_BYTES)]
        return (word_dot(words, given[pixels:]),)

    tables = word_tables(taps.weights, count)
    return summed(source, axis, taps.positions, tables, term, _rounded, taps_per_step=pixels)


def _words(source: Nest, axis: int, firsts: Array) -> Nest:
    """The words that begin at these positions."""
    table = PositionTable(firsts)

    def element(at: Index, read: Read) -> Expr:
        first = table.entry(at[axis])
        return joined_bytes([read(replaced(at, axis, first + k)) for k in range(WORD_BYTES)])

    sources = ((source, Use.STORED if is_computed(source) else Use.ONCE),)
    shape = replaced(source.shape, axis, len(firsts))
    return Formula(shape, UINT32, sources, element, cost=Op.PERMUTE.cost)


def _with_rows_in_lanes(source: Nest, axis: int, taps: Taps) -> Nest:
    """The rows' words are transposed, so that all lanes have the same taps and need no shuffle."""
    extent, rows = source.shape[axis], axis - 1
    firsts = np.minimum(np.arange(0, extent, WORD_BYTES), extent - WORD_BYTES)
    rows_last = [*range(rows), *range(axis, len(source.shape)), rows]
    columns = stored(transposed(_words(source, axis, firsts), rows_last))

    # Most results have fewer taps than the widest, which can save them all a word.
    results, columns_of_taps = np.nonzero(taps.weights)
    positions = taps.positions[results, columns_of_taps]
    in_word = positions // WORD_BYTES
    first_words = in_word[np.searchsorted(results, np.arange(len(taps.weights)))]
    needed = int((in_word - first_words[results]).max()) + 1
    count = _words_per_step(needed, len(firsts))
    width = round_up(needed, count)
    starts = np.minimum(first_words, len(firsts) - width)
    weights = np.zeros((len(starts), width * WORD_BYTES), taps.weights.dtype)
    places = (in_word - starts[results]) * WORD_BYTES + positions - firsts[in_word]
    weights[results, places] = taps.weights[results, columns_of_taps]

    def term(*given: Expr) -> State:
        return (word_dot(given[:count], given[count:]),)

    positions, tables = starts[:, None] + np.arange(width), word_tables(weights, count)
    narrowed = summed(columns, rows, positions, tables, term, _rounded, taps_per_step=count)
    # The next pass's bands overlap, and would be too tall to transpose within the cache.
    return stored(transposed(stored(narrowed), np.argsort(rows_last).tolist()), Use.WHOLE)
