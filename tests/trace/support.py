"""Ways to run one function that must all agree."""

import numpy as np

import sima_kernels as sk
from tests.reference import assert_same_bits


def pipeline_of(function, *arrays):
    return sk.jit(function).plan(*map(sk.TensorSpec.of, arrays))


def leaves(tree):
    if isinstance(tree, dict):
        tree = list(tree.values())
    if isinstance(tree, tuple | list):
        return [leaf for branch in tree for leaf in leaves(branch)]
    return [tree]


def assert_same_trees(actual, expected):
    for ours, theirs in zip(leaves(actual), leaves(expected), strict=True):
        assert_same_bits(ours, theirs)


def assert_jit_changes_nothing(function, *arrays):
    """Called on arrays, each line of `function` runs alone, in NumPy or as one plan."""
    with np.errstate(all="ignore"):
        expected = function(*arrays)
    assert_same_trees(sk.jit(function)(*arrays), expected)


def by_loop(function, *batches):
    """What vmap over the first axes must give, as a list of outputs."""
    results = [leaves(function(*items)) for items in zip(*batches)]
    return [np.stack(outputs) for outputs in zip(*results)]
