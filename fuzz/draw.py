"""Random shapes, values and valid tensor specs, all from one seed."""

import math
import random
import textwrap

import numpy as np

import sima_kernels as sk
from tests.reference import arithmetic, dtypes

EXTENTS = [1, 1, 2, 3, 3, 4, 5, 7, 8, 15, 16, 17, 19, 31, 32, 33, 48, 65, 80, 85, 257, 513, 1025]
USUAL_TYPES = ["int8", "uint8", "float32", "float32"]


class Draw(random.Random):
    def __new__(cls, seed, log=None, cpu=None):
        # Python 3.10 hands every argument to a `__new__` that takes only the seed.
        return super().__new__(cls, seed)

    def __init__(self, seed, log=lambda text: None, cpu=None):
        """With an Arm `cpu`, the programs that are drawn run under emulation."""
        super().__init__(seed)
        self.log, self.cpu = log, cpu
        # Whether most tensors are strided, with a gap after each axis.
        self.with_gaps = False

    def describe(self, text):
        self.log(textwrap.shorten(text, 900))

    def chance(self, probability):
        return self.random() < probability

    def numpy(self):
        return np.random.default_rng(self.getrandbits(64))

    def permutation(self, items):
        return self.sample(list(items), len(items))

    def axis(self, rank):
        return self.randrange(-rank, rank)

    def dtype(self, names):
        usual = [name for name in USUAL_TYPES if name in names]
        return self.choice(usual if usual and self.chance(0.4) else names)

    def shape(self, max_rank=6):
        """Mostly small; now and then empty, or large enough to be shared between threads."""
        rank = min(self.choice([0, 1, 1, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 5, 6]), max_rank)
        large = rank > 0 and self.chance(0.08)
        shape = self.choices(EXTENTS, k=rank)
        while math.prod(shape) > (400_000 if large else 6000):
            axis = self.randrange(rank)
            shape[axis] = self.randint(1, shape[axis])
        if large:
            shape[self.randrange(rank)] *= 400_000 // math.prod(shape)
        elif rank and self.chance(0.03):
            shape[self.randrange(rank)] = 0
        return tuple(shape)

    def filled_shape(self, max_rank=6):
        """One with an axis and an element."""
        return tuple(max(extent, 1) for extent in self.shape(max_rank) or (5,))

    def values(self, shape, dtype):
        """Any bit pattern, or moderate numbers with many ties."""
        if self.chance(0.35):
            return dtypes.random_codes(dtype, shape, self.getrandbits(32))
        numbers = self.numpy().standard_normal(shape) * self.choice([1, 8, 100])
        if self.chance(0.5):
            numbers = np.round(numbers * 2) / 2
        return arithmetic.cast(numbers > 0 if dtype == "bool" else numbers, dtype)

    def indices(self, shape, extent):
        dtype = self.choice(["int64", "int32", "uint8"])
        return self.numpy().integers(0, min(extent, np.iinfo(dtype).max), shape).astype(dtype)

    def spec(self, shape, dtype, *, writable=False):
        kinds = ["contiguous", "strided"]
        if dtypes.bits(dtype) >= 8 and shape:
            kinds += ["blocked", "tiled"] + ["cblocked"] * (len(shape) >= 3)
        offset = self.choice([0, 1, 16, 37]) if self.chance(0.2) else None
        match "strided" if self.with_gaps and self.chance(0.7) else self.choice(kinds):
            case "contiguous":
                layout = sk.Contiguous()
            case "strided":
                layout = self._strided(shape, dtypes.numpy_dtype(dtype).itemsize, writable)
                reach = zip(shape, layout.strides_bytes)
                if behind := sum(max(n - 1, 0) * -stride for n, stride in reach if stride < 0):
                    offset = behind + (offset or 0)
            case "blocked":
                layout = self._blocked(shape)
            case "tiled":
                layout = self._tiled(shape)
            case "cblocked":
                tile = [self._tile(extent) for extent in shape[-3:]]
                layout = sk.MlaCBlocked(tile_shape=tile, channel_tiles=self._tile_order())
        return sk.TensorSpec(shape=shape, dtype=dtype, layout=layout, offset_bytes=offset)

    def padded_spec(self, shape, dtype, *, writable=False):
        """One with bytes that hold no element, unless the type is packed."""
        while True:
            spec = self.spec(shape, dtype, writable=writable)
            is_padded = spec.requirements.storage_bytes > spec.elements * spec.type.itemsize
            if dtypes.bits(dtype) < 8 or (is_padded and not isinstance(spec.layout, sk.Strided)):
                return spec

    def _strided(self, shape, itemsize, writable):
        axes = range(len(shape))
        strides, step = [0] * len(shape), itemsize * self.choice([1, 1, 1, 2, 3])
        for axis in self.permutation(axes) if self.chance(0.5) else reversed(axes):
            strides[axis] = -step if self.chance(0.15) else step
            gaps = [itemsize] if self.with_gaps else [0, 0, 0, 1, itemsize, 11 * itemsize]
            step = step * max(shape[axis], 1) + self.choice(gaps)
        if shape and not writable and self.chance(0.15):
            strides[self.choice(axes)] = 0
        return sk.Strided(strides_bytes=strides)

    def _blocked(self, shape):
        names = "ABCDEF"[: len(shape)]
        blocks = {
            name: self.choice([2, 3, 4, 8, 16, 32] if name == names[-1] else [2, 3, 8])
            for name in self.sample(names, min(len(names), self.choice([0, 1, 1, 2])))
        }
        inner = "".join(f"{size}{name.lower()}" for name, size in blocks.items())
        padded = [
            (-(-extent // blocks[name]) + 1) * blocks[name] if name in blocks else extent
            for name, extent in zip(names, shape)
        ]
        return sk.Blocked(
            axes=names,
            order="".join(self.permutation(names)) + inner,
            padded_shape=padded if self.chance(0.2) and 0 not in shape else None,
        )

    def _tiled(self, shape):
        count = min(len(shape), self.choice([3, 3, 4]))
        present = list(range(len(shape) - count, len(shape)))
        axes = [-1] * (4 - count) + (self.permutation(present) if self.chance(0.2) else present)
        return sk.MlaTiled(
            axes=axes,
            tile_shape=[self._tile(shape[axis]) if axis >= 0 else 1 for axis in axes],
            channels=self.choice(["compact", "pad_to_16"]),
            channel_tiles=self._tile_order(),
        )

    def _tile(self, extent):
        # The reference walks tiles one by one, so an axis has a few dozen at most.
        smallest = extent // 24 + 1
        sizes = [extent, 16, self.randint(1, max(extent, 1)), self.randint(1, 5)]
        return max(min(self.choice(sizes), extent), smallest)

    def _tile_order(self):
        return self.choice(["outermost", "innermost"])
