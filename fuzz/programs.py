"""A random graph of operations, and the value of each of its tensors."""

import json

import sima_kernels as sk
from fuzz import operations
from fuzz.buffers import stored


def document(spec):
    return spec.model_dump(mode="json")


class Program:
    """A random graph, grown one operation at a time. Tensors are known by their position."""

    def __init__(self, draw, makers, length, shape=None, types=None):
        self.draw = draw
        self.values = []
        self.inputs = {}
        """Each input's spec and storage."""
        self.steps = {}
        """The operation that writes each other tensor, and what it reads."""
        dtype = draw.dtype(types or draw.choice([operations.NUMBERS, operations.CHAINABLE]))
        latest = self._add_input(draw.values(draw.shape() if shape is None else shape, dtype))
        for _ in range(length):
            source = latest if draw.chance(0.75) else draw.randrange(len(self.values))
            latest = self.add_step(source, makers)
        self.outputs = [at for at in self.steps if at == latest or draw.chance(0.15)]

    def _add_input(self, array):
        spec = self.draw.spec(array.shape, array.dtype.name)
        raw, array = stored(self.draw, spec, array)
        self.draw.describe(f"t{len(self.values)} = {json.dumps(document(spec))}")
        self.inputs[len(self.values)] = spec, raw
        self.values.append(array)
        return len(self.values) - 1

    def _operand(self, array, may_share):
        """An earlier tensor where one fits, so that graphs have diamonds as well as chains."""
        key = array.shape, array.dtype
        alike = [at for at, value in enumerate(self.values) if (value.shape, value.dtype) == key]
        if may_share and alike and self.draw.chance(0.7):
            return self.draw.choice(alike)
        return self._add_input(array)

    def add_step(self, source, makers):
        chosen = operations.operation(self.draw, self.values[source], makers)
        may_share = chosen.op in ("map", "concat", "dot")
        reads = [source, *(self._operand(array, may_share) for array in chosen.others)]
        at = len(self.values)
        self.draw.describe(f"t{at} = {chosen.op}{reads} {chosen.dtype or ''} {chosen.params}")
        self.values.append(chosen.evaluate(*(self.values[read] for read in reads)))
        self.steps[at] = chosen, reads
        return at

    def step_document(self, at, declare):
        chosen, value = self.steps[at][0], self.values[at]
        fields = {"op": chosen.op, "params": chosen.params}
        if declare or chosen.dtype:
            fields["output"] = document(
                self.draw.spec(value.shape, value.dtype.name, writable=True)
            )
            self.draw.describe(f"t{at} is stored as {json.dumps(fields['output'])}")
        return fields

    def run(self, *arguments, step=lambda chosen, *operands: chosen.call(*operands)):
        values = dict(zip(self.inputs, arguments))
        for at, (chosen, reads) in self.steps.items():
            values[at] = step(chosen, *(values[read] for read in reads))
        return [values[at] for at in self.outputs]

    @property
    def specs(self):
        return [spec for spec, _ in self.inputs.values()]

    @property
    def storage(self):
        return [raw for _, raw in self.inputs.values()]

    def traced(self):
        return sk.jit(self.run).plan(*self.specs)
