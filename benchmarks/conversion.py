"""Dequantize, quantize and cast, written for each array library, in place where it can."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from .storage import Storage, copy_step, is_native, run


@dataclass
class Conversion:
    """Read `source` as `work`, apply `arithmetic`, write `target`.

    Each step of `arithmetic` is the name of a function that all the libraries have, then its
    operands, which broadcast against the tensor reshaped to `split`.
    """

    source: Storage
    target: Storage
    work: np.dtype
    arithmetic: list[tuple]
    split: tuple[int, ...]

    def numpy(self, np, stored, out, *, staged=False):
        """`staged` copies a strided input to a contiguous one first, which is often faster."""
        values, steps = self.source.reader(stored)
        result, last_steps = self.target.writer(out)
        if staged:
            values, strided = np.empty(values.shape, values.dtype), values
            steps.append(copy_step(values, strided))
        direct = result.dtype == self.work and result.flags.c_contiguous
        work = result if direct else np.empty(result.shape, self.work)
        if self.source.name.startswith("float") and values.itemsize == 1:
            table = np.arange(256, dtype=np.uint8).view(values.dtype).astype(self.work)
            steps.append(partial(table.take, values.view(np.uint8), out=work, mode="wrap"))
            values = work
        elif self.arithmetic and not is_native(values.dtype):
            steps.append(partial(np.copyto, work, values, "unsafe"))
            values = work
        for name, *operands in self.arithmetic:
            function = np.rint if name == "round" else getattr(np, name)
            given, into = values.reshape(self.split), work.reshape(self.split)
            steps.append(partial(function, given, *operands, out=into, dtype=self.work))
            values = work
        if values is not result:
            steps.append(partial(np.copyto, result, values, "unsafe"))
        steps += last_steps
        return steps[0] if len(steps) == 1 else partial(run, steps)

    def torch(self, torch, stored, out):
        work_type = getattr(torch, self.work.name)
        steps, work = [], out
        if self.source.strided and stored.dtype == work_type and not self.arithmetic:
            work = stored
        elif not self.target.dense or (self.arithmetic and out.dtype != work_type):
            work = torch.empty(self.source.shape, dtype=work_type)
        values = work
        if self.source.strided and stored.dtype == work_type:
            values = stored
        else:
            for piece, where in self.source.pieces(stored):
                steps.append(partial(work[where].view(piece.shape).copy_, piece))
        for name, *operands in self.arithmetic:
            operands = [torch.from_numpy(x) if x.ndim else x.item() for x in operands]
            given, into = values.view(self.split), work.view(self.split)
            steps.append(partial(getattr(torch, name), given, *operands, out=into))
            values = work
        if values is not out:
            for piece, where in self.target.pieces(out):
                steps.append(partial(piece.copy_, values[where].view(piece.shape)))
        return partial(run, steps)

    @property
    def arrays(self):
        """The operands that a traced function takes as arguments rather than as constants."""
        return [x for _, *operands in self.arithmetic for x in operands if x.ndim]

    def formula(self, xp, values, *arrays):
        """The arithmetic alone, for JAX and MLX."""
        arrays = iter(arrays)
        values = values.astype(getattr(xp, self.work.name)).reshape(self.split)
        for name, *operands in self.arithmetic:
            values = getattr(xp, name)(
                values, *(next(arrays) if x.ndim else x.item() for x in operands)
            )
        return values.reshape(self.target.shape)

    def jax(self, jnp, stored, *arrays):
        values = self.formula(jnp, self.source.read_jax(jnp, stored), *arrays)
        return self.target.write_jax(jnp, values.astype(self.target.dtype))

    def mlx(self, mx, values, *arrays):
        if self.source.name == "float8_e4m3fn":
            values = mx.from_fp8(values, mx.float32)
        values = self.formula(mx, values, *arrays)
        if self.target.name == "float8_e4m3fn":
            return mx.to_fp8(values.astype(mx.float32))
        return values.astype(getattr(mx, self.target.name))

    def apply(self, stored):
        """The stored result, by NumPy."""
        out = self.target.allocate()
        self.numpy(np, self.source.view(stored), self.target.view(out))()
        return out
