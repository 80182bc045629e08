"""The peer libraries, with reused outputs, donation or I/O binding where they have them.

Each case lists the recipes that are tried; a library may have a faster one. A library is imported
only when its peer starts.

A NumPy, OpenCV or PyTorch recipe takes the library, the inputs and the outputs, and returns the
call to time. A JAX or MLX recipe takes the array namespace and the inputs, and returns the results.
"""

import ctypes
import os
import warnings
from functools import cache, lru_cache, partial
from typing import NamedTuple

import numpy as np

from .job import Contender, Peer, as_list
from .storage import Packed, is_native

LIBRARIES = ("numpy", "torch", "jax", "onnxruntime", "mlx", "opencv")
LIBRARIES += ("pillow", "cykooz", "libyuv", "powerboxes", "lsnms", "edgefirst")


def thread_count():
    return len(os.sched_getaffinity(0))


def _array_at(target, address):
    """The stored array at `address`, which does not keep that memory alive."""
    memory = (ctypes.c_char * target.nbytes).from_address(address)
    return target.as_stored(np.frombuffer(memory, np.uint8))


def _into_new_arrays(job, bind):
    """A call that allocates its results and returns them, as the product's does.

    The allocator hands back the block that was just freed, so binding once for each address keeps
    the set-up out of the time.
    """
    makers = [
        partial(np.empty if t.dense else np.zeros, t.stored_shape, t.stored_dtype)
        for t in job.targets
    ]

    @lru_cache(maxsize=4)
    def bound_to(*addresses):
        return bind(list(map(_array_at, job.targets, addresses)))

    def call():
        outs = [make() for make in makers]
        bound_to(*[out.ctypes.data for out in outs])()
        return outs

    return call


def _in_place(job, bind):
    """A contender from `bind(outputs)`, which returns a call that fills those stored arrays."""
    if job.peers_allocate:
        allocating = _into_new_arrays(job, bind)
        return Contender(allocating, lambda: job.logical(allocating()))
    outs = [target.allocate(job.shift) for target in job.targets]
    call = bind(outs)

    def results():
        call()
        return job.logical(outs)

    return Contender(call, results)


def _eager(library, load, wrap=lambda array: array):
    def peer(recipe, variant=""):
        def start(job):
            module, inputs = load(), [wrap(view) for view in job.views]

            def bind(outs):
                views = (wrap(target.view(out)) for target, out in zip(job.targets, outs))
                return recipe(module, *inputs, *views)

            return _in_place(job, bind)

        return Peer(library, start, variant)

    return peer


@cache
def load_torch():
    import torch

    torch.set_num_threads(thread_count())
    torch.set_grad_enabled(False)
    warnings.filterwarnings("ignore", message=".*quantize.*deprecated")
    return torch


def _tensor(array):
    torch = load_torch()
    if is_native(array.dtype):
        return torch.from_numpy(array)
    return torch.from_numpy(array.view(f"i{array.itemsize}")).view(getattr(torch, array.dtype.name))


@cache
def load_opencv():
    import cv2

    cv2.setNumThreads(thread_count())
    return cv2


numpy = _eager("numpy", lambda: np)
opencv = _eager("opencv", load_opencv)
torch = _eager("torch", load_torch, _tensor)


def libyuv(recipe):
    """Debian's `libyuv0`. Its pixels are not ours, so it is timed beside the peers."""
    return _eager("libyuv", lambda: ctypes.CDLL("libyuv.so.0"))(recipe)._replace(is_aside=True)


def torch_quantized(recipe):
    """Quantized tensors have no `out=`: the recipe's call returns its result."""

    def start(job):
        call = recipe(load_torch(), *map(_tensor, job.views))

        def results():
            result = call()
            return [(result.int_repr() if result.is_quantized else result).numpy()]

        return Contender(call, results)

    return Peer("torch", start, "quantized")


@cache
def load_jax():
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    jax.config.update("jax_enable_x64", True)
    return jax


def _on_views(job, recipe, xp, *arguments):
    views = [source.view(x) for source, x in zip(job.sources, arguments)]
    return as_list(recipe(xp, *views, *arguments[len(views) :]))


def jax(recipe, arrays=(), variant=""):
    """`arrays` are further arguments of the recipe, such as scales."""

    def start(job):
        jax = load_jax()
        inputs = [jax.device_put(x) for x in (*job.inputs, *arrays)]
        function = partial(_on_views, job, recipe, jax.numpy)
        donated = jax.jit(lambda _, *xs: function(*xs), donate_argnums=0, keep_unused=True)
        plain = jax.jit(function)

        def into_new_arrays():
            results = plain(*inputs)
            results[0].block_until_ready()
            return results

        def into_donated():
            nonlocal outs
            outs = donated(outs, *inputs)
            outs[0].block_until_ready()
            return outs

        call = into_new_arrays
        if not job.peers_allocate:
            shapes = jax.eval_shape(function, *inputs)
            call, outs = into_donated, [jax.device_put(np.zeros(x.shape, x.dtype)) for x in shapes]
        # np.array copies: an array that NumPy still sees cannot be donated.
        return Contender(call, lambda: job.logical([np.array(x) for x in call()]))

    return Peer("jax", start, variant)


def mlx(recipe, arrays=(), variant="", *, is_staged=False):
    """Two peers: the recipe as it is and under `mx.compile`, which needs a C++ compiler.

    MLX gives a result its input's strides. So either the result is made dense, or if `is_staged`
    the input first.
    """

    def start(job, compiled=False):
        import mlx.core as mx

        def load(array):
            if is_native(array.dtype):
                return mx.array(array, mx.float64 if array.dtype == np.float64 else None)
            bits = mx.array(array.view(f"u{array.itemsize}"))
            return bits.view(mx.bfloat16) if array.itemsize == 2 else bits

        def fetch(result, target):
            if is_native(target.dtype):
                assert np.array(result, copy=False).flags.c_contiguous, "its result is not dense"
                return np.array(result)
            return np.array(result.view(mx.uint8)).view(target.dtype)

        mx.clear_cache()
        inputs = [load(x) for x in (*job.inputs, *arrays)]

        def densely(mx, x, *rest):
            if is_staged:
                return recipe(mx, mx.contiguous(x), *rest)
            return [*map(mx.contiguous, as_list(recipe(mx, x, *rest)))]

        are_dense = all(source.dense for source in job.sources)
        function = partial(_on_views, job, recipe if are_dense else densely, mx)
        if compiled:
            function = mx.compile(function)

        def call():
            results = function(*inputs)
            mx.eval(results)
            return results

        return Contender(call, lambda: list(map(fetch, call(), job.targets)))

    return [
        Peer("mlx", start, variant),
        Peer("mlx", partial(start, compiled=True), f"{variant} compiled".strip()),
    ]


class Node(NamedTuple):
    op: str
    constants: tuple
    attributes: dict


def node(op, *constants, **attributes):
    """An ONNX node that reads the results of the one before it, then its constants."""
    return Node(op, constants, attributes)


def _view_nodes(source):
    if getattr(source, "crop", None):
        return [node("Slice", [0], [source.crop.stop], [-1], [source.crop.step])]
    return [node("Transpose", perm=source.axes)] if getattr(source, "axes", None) else []


def _onnx_type(storage):
    """The element type and shape of the stored tensor. ONNX packs sub-byte types as we do."""
    from onnx.helper import np_dtype_to_tensor_dtype

    shape = storage.shape if isinstance(storage, Packed) else storage.stored_shape
    return np_dtype_to_tensor_dtype(np.dtype(storage.name)), shape


def _onnx_model(nodes, inputs, outputs):
    from onnx import helper, numpy_helper

    made, constants, reads = [], [], list(inputs)
    for number, (op, values, attributes) in enumerate(nodes):
        for value in values:
            reads.append(f"constant{len(constants)}")
            constants.append(numpy_helper.from_array(np.asarray(value), reads[-1]))
        writes = list(outputs) if number == len(nodes) - 1 else [f"value{number}"]
        if op == "Cast":
            attributes = {"to": helper.np_dtype_to_tensor_dtype(attributes["to"])}
        made.append(helper.make_node(op, reads, writes, **attributes))
        reads = list(writes)
    sides = [
        [helper.make_tensor_value_info(name, *_onnx_type(x)) for name, x in side.items()]
        for side in (inputs, outputs)
    ]
    graph = helper.make_graph(made, "job", *sides, constants)
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 25)], ir_version=13)


def onnxruntime(*nodes, reads=None, variant=""):
    """The first node reads the first `reads` inputs, by default all."""

    def start(job):
        import onnxruntime as ort

        inputs = {f"x{number}": source for number, source in enumerate(job.sources[:reads])}
        outputs = {f"y{number}": target for number, target in enumerate(job.targets)}
        model = _onnx_model([*_view_nodes(job.sources[0]), *nodes], inputs, outputs)
        options = ort.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = thread_count(), 4
        session = ort.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])

        def bind(outs):
            binding = session.io_binding()
            for (name, source), array in zip(inputs.items(), job.inputs):
                binding.bind_input(name, "cpu", 0, *_onnx_type(source), array.ctypes.data)
            for (name, target), array in zip(outputs.items(), outs):
                binding.bind_output(name, "cpu", 0, *_onnx_type(target), array.ctypes.data)
            call = partial(session.run_with_iobinding, binding)
            call.keeps_alive = (*job.inputs, *outs)  # the binding holds only their addresses
            return call

        return _in_place(job, bind)

    return Peer("onnxruntime", start, variant)
