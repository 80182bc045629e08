"""Calls of NumPy's that sk offers only under `jit`: a sort, a mask and a histogram."""

from functools import partial

import numpy as np

from .. import peers
from ..job import Contender, Job, Peer, random_values
from ..storage import Strided
from .selection import ORDERS


def _job(x, function, in_torch, in_numpy=None):
    """`in_numpy` is a quicker way to write `function`, where NumPy has one."""

    def start(work, x):
        call = partial(work, x)
        return Contender(call, lambda: [np.asarray(call())])

    rivals = [
        Peer("numpy", lambda job: start(in_numpy or function, *job.inputs)),
        Peer("torch", lambda job: start(in_torch, peers.load_torch().from_numpy(*job.inputs))),
    ]
    return Job([Strided(x.shape, x.dtype.name)], [x], [function(x)], rivals, function)


def sort(shape, dtype="float32", order="random"):
    """NumPy's stable sort is a radix sort for bytes, and the quicker one there."""
    x = ORDERS[order](random_values(shape, dtype))
    quickest = partial(np.sort, kind="stable" if x.itemsize == 1 else None)
    return _job(x, np.sort, lambda x: x.sort().values, quickest)


def masked_rows(shape, percent):
    """The `percent` of the rows whose first value is highest."""
    x = random_values(shape, "float32")
    least = float(np.percentile(x[:, 0], 100 - percent))

    def chosen(x):
        return x[x[:, 0] > least]

    return _job(x, chosen, chosen, lambda x: x.compress(x[:, 0] > least, 0))


def bincount(shape, bins):
    x = (random_values(shape, "int32") % bins).astype(np.uint8)
    return _job(x, partial(np.bincount, minlength=bins), lambda x: x.bincount(minlength=bins))
