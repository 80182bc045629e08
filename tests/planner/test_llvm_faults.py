"""Programs that meet the two faults in LLVM that the generator avoids."""

import numpy as np

from tests.functions.samples import sample
from tests.trace.support import assert_jit_changes_nothing


def test_masked_vpternlog_gets_the_right_truth_table():
    """On AVX-512 only: https://github.com/llvm/llvm-project/issues/157929"""

    def function(x, y, mask):
        return np.where(mask < 0, (x & 0x7FFF) | (y & ~0x7FFF), x)

    assert_jit_changes_nothing(function, *(sample(4096, "int32", seed) for seed in range(3)))
