"""A job is one piece of work, with its data, its right answer and each way to do it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import ml_dtypes
import numpy as np

import sima_kernels as sk

from .conversion import Conversion
from .storage import Storage, Strided

RANDOM_PERIOD = 100_003


class Contender(NamedTuple):
    call: Callable[[], object]  # what is timed
    results: Callable[[], list[np.ndarray]]  # calls once and returns the logical tensors


class Peer(NamedTuple):
    library: str
    start: Callable[["Job"], Contender]
    variant: str = ""
    is_aside: bool = False  # it gives another picture, so its time is shown but sets no goal

    @property
    def label(self):
        return f"{self.library} {self.variant}".strip()


@dataclass
class Job:
    sources: list[Storage]
    inputs: list[np.ndarray]  # as stored
    expected: list[np.ndarray]  # logical
    peers: list[Peer]
    function: Callable | None = None  # the work as a call of sk's functions
    plan: object = None  # the work as a Plan or Pipeline; by default `function`, traced
    targets: list[Storage] = field(default_factory=list)  # by default dense
    tolerance: float = 0  # relative to the largest value, where the contract fixes no bits
    peer_error: int = 0  # a peer whose integers are all this near still counts
    read_bytes: int | None = None  # where only a part of the inputs is needed
    conversion: Conversion | None = None
    fresh: bool = False  # the product allocates its result on every call
    shift: int = 0  # buffers start this many elements past a cache line

    def __post_init__(self):
        self.targets = self.targets or [Strided(x.shape, x.dtype.name) for x in self.expected]
        if self.read_bytes is None:
            self.read_bytes = sum(x.nbytes for x in self.inputs)

    @property
    def written_bytes(self):
        return sum(target.nbytes for target in self.targets)

    @property
    def peers_allocate(self):
        """Below a megabyte an allocation costs little, so peers keep their reused outputs."""
        return self.fresh and self.written_bytes >= 1 << 20

    @property
    def views(self):
        return [source.view(x) for source, x in zip(self.sources, self.inputs)]

    def logical(self, stored):
        return [target.read(x) for target, x in zip(self.targets, stored, strict=True)]


def spec(storage, **more):
    return sk.TensorSpec(shape=storage.shape, dtype=storage.name, layout=storage.layout, **more)


def as_list(result):
    if isinstance(result, dict):
        return list(result.values())
    return list(result) if isinstance(result, tuple | list) else [result]


def integer_range(dtype):
    info = ml_dtypes.iinfo(dtype)
    return int(info.min), int(info.max)


def random_values(shape, dtype, seed=0):
    """Finite values that no conversion overflows. A long tensor repeats, to save time."""
    rng = np.random.default_rng(seed)
    count = min(math.prod(shape), RANDOM_PERIOD)
    if "int" in dtype:
        low, high = integer_range(dtype)
        values = rng.integers(max(low, -30_000), min(high, 30_000), count, endpoint=True)
        dtype = dtype if hasattr(np, dtype) else "int8"
    else:
        values = rng.normal(0.25, 2, count).astype(np.float32)
    return np.resize(values.astype(dtype), shape)
