"""The primitives: every operation that the generator knows."""

from enum import Enum


class Op(Enum):
    """A primitive, with what it computes and roughly how many vector instructions that takes.

    The operands of a binary primitive have one type. Floats narrower than float32 are only moved,
    selected and bitcast.
    """

    # Values that come from outside the expression.
    LITERAL = "a constant that is compiled in", 0
    ARGUMENT = "a constant that is passed at run time, so that another value compiles nothing", 0
    STATE = "an accumulator of a fold", 0
    RESULT = "an accumulator after the fold's last step", 0
    INDEX = "a position in the loops, as an int64", 1
    LOAD = "a value in memory; its operands are the indices that move it at run time", 1
    DESTINATION = "the place that a store writes; its operands are as a load's", 0

    ADD = "a + b; integers wrap", 1
    SUB = "a - b", 1
    MUL = "a * b", 1
    DIV = "a / b; integers truncate, and their divisor must not be 0 or -1", 6
    REM = "C's fmod, or for integers the remainder of DIV", 40
    NEG = "a float with its sign flipped", 1
    ABS = "a float without its sign", 1
    SQRT = "the correctly rounded square root", 8
    AND = "a & b", 1
    OR = "a | b", 1
    XOR = "a ^ b", 1
    SHL = "a << b, for b below the width", 1
    SHR = "a >> b, which keeps the sign of a signed type", 1
    LT = "a < b", 1
    LE = "a <= b", 1
    EQ = "a == b", 1
    NE = "a != b, which is true for NaN", 1
    AT_LEAST = "a raised to the bound b; NaN gives b, and a zero may have either sign", 1
    AT_MOST = "a lowered to the bound b, as AT_LEAST", 1
    MAXIMUM = "IEEE 754's: NaN wins and -0 is below +0, so the order of a fold never shows", 1
    MINIMUM = "IEEE 754's, as MAXIMUM", 1
    SELECT = "b if a is true, and otherwise c", 1
    CHOOSE = "the operand that the first, an INDEX, picks from the rest", 0
    CONVERT = "a C cast: integers wrap, and a float must lie in an integer type's range", 1
    BITCAST = "the same bits as another type", 0

    CHECKED = "a, after stopping the kernel with the int64 c unless b is true", 1
    AFTER = "a, after b has been computed for the sake of its checks", 0
    EITHER = "any of its equal operands; the planner keeps the cheapest beside other folds", 0
    BY_EXTREMES = "a, b or c, as the machine's MAXIMUM of floats takes 1, 3 or 5 instructions", 0

    # The planner puts these in place of slower expressions.
    LOOKUP = "the entry for a byte in a table of 256", 4
    PERMUTE = "loads whose addresses vary by lane, as byte shuffles of planned windows", 3
    PICK = "a LOAD at a, among b entries c bytes apart, as shuffles; d is their offset, if any", 3

    # The generator puts these in place of several loads or stores and their shuffles.
    DEINTERLEAVE = "3 or 4 vectors, from memory in which their lanes take turns", 1
    INTERLEAVE = "a store in which the lanes of 2 to 4 vectors take turns", 1
    MASKED_STORE = "a store of only some lanes, which touches no byte between them", 1
    JOINED_LOADS = "a vector whose lanes are each loaded by themselves", 1
    # And this in place of the shuffles and the step that merge a fold's lanes.
    PAIRWISE = "ADD, MAXIMUM or MINIMUM of each two neighbouring lanes, in half as many", 1

    # Composites. The first operand is their definition in other primitives. A CPU that has a
    # shortcut computes the same bits from the remaining operands instead.
    FROM_HALF = "a float16 as a float32", 1
    TO_HALF = "a float32 rounded to a float16", 1
    SCALE = "a * 2**b with one rounding, for a whole float b", 1
    MULTIPLY_ADD = "a * b + c in float32, with one rounding", 1
    PRODUCT_ERROR = "a * b + c with no rounding, where -c is the rounded product", 1
    WHOLE_QUOTIENT = (
        "a / b + c in float32, where that rounds a quotient below 256 to a whole number",
        4,
    )
    TO_INT8 = "an int32 saturated to an int8", 2
    TO_UINT8 = "an int32 saturated to a uint8", 2
    ROUNDED_SHIFT = "an int16 shifted right by 2 to 14 bits, with halves rounded up", 1
    HIGH_HALF = "the upper 16 bits of an int32, as an int16", 1
    PAIR_OF_BYTES = "two uint8 as the halves of an int32", 1
    UPPER_PRODUCT = "the upper half of the product of two uint16", 1
    WIDE_UPPER_PRODUCT = "the upper half of the product of two uint32", 4
    BYTE_QUOTIENT = "(a + 1) * b >> 16, of a uint8 and a uint16, as a uint8", 3
    PAIR_DOT = "the dot product of the two int16 halves of a with those of b, as an int32", 1
    WORD_DOT = (
        "the int32 sum of the bytes of some uint32 words, each times a weight; three more follow "
        "each word, whose int8 bytes are the digits of its weights in base 256, highest first",
        3,
    )
    WORD = "four uint8 as the bytes of a uint32", 4
    SIGNED_DOT = "the int32 a plus the four products of the int8 bytes of b and c", 1
    MIXED_DOT = "as SIGNED_DOT, where the bytes of b are uint8", 1
    FROM_FLOAT4 = "a float4_e2m1fn as a float32", 3
    FROM_END = "an index a into b entries: a + b if a is negative; negative if it is below -b", 3

    # Composites that few CPUs gain from. They cost 0, and the planner weighs their definitions.
    TO_BFLOAT16 = "a float32 rounded to a bfloat16", 0
    NEAREST_WHOLE = "a float rounded to a whole number, with halves to even; NaN gives any NaN", 0
    FLOOR = "a float rounded down to a whole number; NaN gives any NaN", 0
    HIGH_PRODUCT = "the upper 16 bits of the product of two int16, not both the lowest", 0
    TOP_DOT = (
        "2**16 times the int32 sum of the bytes of some uint32 words, each times an int8 of the "
        "word that follows it; no two neighbouring products may overflow an int16 together",
        0,
    )
    PAIR_OF_TOPS = "PAIR_OF_BYTES of a >> TOP_SHIFT and b >> TOP_SHIFT, saturated to uint8", 0
    SHIFTED_TO_SHORT = "the int32 a >> b as an int16, which it must fit, for b up to 16", 0
    PICKED_PAIR = "two bytes of the uint64 a as the halves of an int32; b's halves say which", 0
    NEIGHBOUR_SUM = "a + b of two uint8 as a uint16, where their lanes were loaded in turns", 0
    SHORT_TO_UINT8 = "an int16 saturated to a uint8", 0
    SUM_BY_FMA = "a + b in float64, beside other work that keeps the adders busy", 0
    CENTRED = "a - b in float32, for an int32 a and a whole float b that are both below 2**21", 0
    NEAREST_CODE = (
        "the float32 a clamped to b..c and rounded, plus a zero point d; NaN gives b",
        0,
    )
    QUOTIENT_CODE = "NEAREST_CODE of a / b and the other operands, for b from 2**-60 to 2**60", 0
    BLOCK_QUOTIENT_CODE = "QUOTIENT_CODE where b changes so often that x86-64 had better divide", 0

    def __init__(self, meaning: str, cost: int) -> None:
        self.cost = cost

    def __repr__(self) -> str:
        return self.name

    # Enum's own hash is written in Python, and planning looks primitives up constantly.
    __hash__ = object.__hash__


# The most entries that a PICK has, since its positions must fit the narrowest lanes.
MAX_PICKED = 256
COMPARISONS = frozenset({Op.LT, Op.LE, Op.EQ, Op.NE})
COMPOSITES = frozenset(
    {
        Op.FROM_HALF,
        Op.TO_HALF,
        Op.SCALE,
        Op.MULTIPLY_ADD,
        Op.PRODUCT_ERROR,
        Op.WHOLE_QUOTIENT,
        Op.TO_BFLOAT16,
        Op.NEAREST_WHOLE,
        Op.FLOOR,
        Op.HIGH_PRODUCT,
        Op.SHORT_TO_UINT8,
        Op.SUM_BY_FMA,
        Op.CENTRED,
        Op.NEAREST_CODE,
        Op.QUOTIENT_CODE,
        Op.BLOCK_QUOTIENT_CODE,
        Op.TO_INT8,
        Op.TO_UINT8,
        Op.HIGH_HALF,
        Op.ROUNDED_SHIFT,
        Op.PAIR_OF_BYTES,
        Op.UPPER_PRODUCT,
        Op.BYTE_QUOTIENT,
        Op.WIDE_UPPER_PRODUCT,
        Op.PAIR_DOT,
        Op.WORD_DOT,
        Op.NEIGHBOUR_SUM,
        Op.PAIR_OF_TOPS,
        Op.SHIFTED_TO_SHORT,
        Op.PICKED_PAIR,
        Op.TOP_DOT,
        Op.WORD,
        Op.SIGNED_DOT,
        Op.MIXED_DOT,
        Op.FROM_FLOAT4,
        Op.FROM_END,
    }
)
