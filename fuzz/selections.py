"""A differential case for run-time lengths: any steps, then a mask, then steps on the rows kept."""

import numpy as np

import sima_kernels as sk
from fuzz import numpy_functions, operations
from fuzz.buffers import check_run
from tests.reference.layouts import to_storage


def mask_of(draw, shape):
    size = int(np.prod(shape))
    count = min(draw.choice([0, 1, 2, 15, 16, 17, size // 2, size - 1, size, size]), size)
    return (draw.numpy().permutation(size) < count).reshape(shape)


def order_shows(chosen, x):
    """A float sum over a run-time length has another order than one over a fixed axis."""
    if chosen.op == numpy_functions.ROUNDS:
        return True
    adds = chosen.op == "softmax" or (chosen.op == "sum" and x.dtype.kind not in "biu")
    return adds and (x.ndim < 2 or chosen.params.get("axis") not in (-1, x.ndim - 1))


class Selection:
    """A program's last value under a mask, and the further steps that such a value can take."""

    def __init__(self, draw, program):
        self.draw, self.program, self.steps = draw, program, []
        whole = program.values[-1]
        self.axis = draw.randrange(whole.ndim) if draw.chance(0.3) else 0
        self.mask = mask_of(draw, whole.shape[self.axis :][: draw.choice([1, 1, 1, 2])])
        self.arrays = [self.mask]
        self.expected = self.selected(whole, self.mask)
        draw.log(f"keeps {self.mask.sum()} of {self.mask.shape} from axis {self.axis}")

    def selected(self, x, mask):
        return np.moveaxis(x[(*[slice(None)] * self.axis, mask)], self.axis, 0)

    def run(self, given, arrays):
        mask, *others = arrays
        x = self.selected(self.program.run(*given)[-1], mask)
        for chosen, are_rows in self.steps:
            operands = [others.pop(0)[mask] if is_rows else others.pop(0) for is_rows in are_rows]
            x = chosen.call(x, *operands)
        return x

    def plan(self):
        return sk.jit(self.run).plan(self.program.specs, self.arrays)

    def as_operand(self, array):
        """One with as many rows as were kept goes under the same mask."""
        if array.shape[:1] != (self.mask.sum(),):
            return array, False
        whole = np.full((*self.mask.shape, *array.shape[1:]), 100).astype(array.dtype)
        whole[self.mask] = array
        return whole, True

    def try_a_step(self, makers):
        chosen = operations.operation(self.draw, self.expected, makers)
        if order_shows(chosen, self.expected):
            return
        operands = [self.as_operand(array) for array in chosen.others]
        before = self.steps, self.arrays
        self.steps = [*self.steps, (chosen, [is_rows for _, is_rows in operands])]
        self.arrays = [*self.arrays, *(array for array, _ in operands)]
        try:
            self.plan()
        except sk.KernelError:  # Most often it was drawn for this one length.
            self.steps, self.arrays = before
        else:
            self.draw.describe(f"then {chosen.op} {chosen.dtype or ''} {chosen.params}")
            self.expected = chosen.evaluate(self.expected, *chosen.others)

    def check(self):
        plan, raws = self.plan(), self.program.storage
        arrays = map(to_storage, plan.input_specs[len(raws) :], self.arrays)
        check_run(self.draw, plan, [*raws, *arrays], [self.expected])
