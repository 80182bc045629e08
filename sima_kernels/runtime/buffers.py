"""The contract's rules for what may be passed as a tensor, and for what comes back."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from math import prod
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from sima_kernels.errors import KernelError
from sima_kernels.ir.views import squeezed
from sima_kernels.spec.arrays import Array, as_array, is_array
from sima_kernels.spec.memory import ALIGNMENT, alignment_gap
from sima_kernels.spec.strides import reach, same_strides
from sima_kernels.spec.tensor import TensorSpec

# Smaller results are not worth the microsecond that aligning them costs.
ALIGNED_FROM_BYTES = 1 << 18
_CHUNK_ELEMENTS = 1 << 16


class Port(NamedTuple):
    """An input or output. One that is read only through views lists their specs in `viewed_as`."""

    field: str
    spec: TensorSpec
    viewed_as: tuple[TensorSpec, ...] | None = None
    name: str = ""


class Accepted(NamedTuple):
    """What to hand the executor, and its storage's start and used range relative to its data."""

    argument: Any
    shift: int
    low: int
    high: int

    def around(self, low: int, high: int) -> Array:
        """The bytes in a range relative to the argument's data."""
        array = (
            self.argument if isinstance(self.argument, np.ndarray) else flat_bytes(self.argument)
        )
        address, read_only = array.__array_interface__["data"]
        interface = {"data": (address + low, read_only), "shape": (high - low,), "typestr": "|u1"}
        return np.asarray(
            SimpleNamespace(__array_interface__={**interface, "version": 3}, owner=array)
        )

    def span(self) -> Array:
        return self.around(self.low, self.high)


def _refuse(port: Port, problem: str) -> KernelError:
    return KernelError("invalid_buffer", port.field, problem)


def accept(port: Port, value: Any, *, writes: bool) -> Accepted:
    """Read `value` as the tensor itself or as its raw storage, or say why it is neither."""
    spec = port.spec
    if not is_array(value):
        return _accept_buffer(port, value, writes)
    array = as_array(value, port.field)
    if writes and not array.flags.writeable:
        raise _refuse(port, "is read-only; pass a writable array, such as executor.allocate()")
    if array.dtype.byteorder == ">":
        raise _refuse(port, f"is big-endian ({array.dtype.str}); storage is little-endian")
    argument = value if isinstance(value, np.ndarray) else array
    if not is_tensor(port, array.shape):
        check_storage(port, array.shape, array.dtype, array.flags.c_contiguous)
        return _storage(port, argument)
    check_tensor(port, array.dtype, logical_strides(port, array.shape, array.strides))
    if writes and _pads_around_elements(spec):
        return _with_padding(port, array)
    return Accepted(argument, -spec.offset, *reach(array.shape, array.strides, array.itemsize))


def _has_shape_of(spec: TensorSpec, shape: tuple[int, ...]) -> bool:
    """Whether an array of two or more axes has the logical shape, but for axes of extent 1."""
    return len(shape) > 1 and squeezed(shape) == squeezed(spec.shape)


def is_tensor(port: Port, shape: tuple[int, ...]) -> bool:
    """Whether an array of this shape is read through its strides, and not as raw storage."""
    if port.spec.strides is None or port.viewed_as is not None:
        return False
    return shape == port.spec.shape or _has_shape_of(port.spec, shape)


def logical_strides(port: Port, shape: Sequence[int], strides: Sequence[int]) -> tuple[int, ...]:
    """The strides of an array that is the tensor, with the spec's axes of extent 1 for its own."""
    taken = (stride for extent, stride in zip(shape, strides) if extent != 1)
    declared = zip(port.spec.shape, port.spec.strides or ())
    return tuple(stride if extent == 1 else next(taken) for extent, stride in declared)


def check_tensor(port: Port, dtype: np.dtype[Any], strides: tuple[int, ...]) -> None:
    spec = port.spec
    if dtype != spec.type.numpy:
        raise _refuse(port, f"has dtype {dtype}, but the spec says {spec.dtype}")
    if not same_strides(spec.shape, strides, spec.strides or ()):
        fix = "describe it with TensorSpec.of(array), or pass its flat storage"
        raise _refuse(port, f"has strides {strides}, but the spec's are {spec.strides}; {fix}")


def _is_stored_in_order(spec: TensorSpec) -> bool:
    """Whether storage is a row-major array, as it is for tiles that happen to move nothing."""
    size = spec.type.itemsize
    if spec.packed or spec.requirements.storage_bytes != spec.elements * size:
        return False
    if spec.strides is not None:
        return spec.is_row_major
    for start in range(0, spec.elements, _CHUNK_ELEMENTS):
        order = np.arange(start, min(start + _CHUNK_ELEMENTS, spec.elements))
        offsets = spec.byte_offsets(np.unravel_index(order, spec.shape or (1,))[: len(spec.shape)])
        if any(np.any(offset != order * size + byte) for byte, offset in enumerate(offsets)):
            return False
    return True


def _refuse_values_as_storage(port: Port, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    """An array that is shaped like the tensor holds its values, so storage must be just those."""
    if port.viewed_as is not None and _has_shape_of(port.spec, shape):
        return  # It is what the pipeline declares, whatever views are taken of it.
    alike = [spec for spec in port.viewed_as or [port.spec] if _has_shape_of(spec, shape)]
    if alike and not any(dtype == spec.type.numpy and _is_stored_in_order(spec) for spec in alike):
        problem = f"is {dtype} {shape}, which is shaped like the values of {alike[0].summary()}"
        fix = "if it holds the stored bytes, pass it flat, as array.reshape(-1)"
        raise _refuse(port, f"{problem} but is not how they are stored; {fix}")


def check_storage(
    port: Port, shape: tuple[int, ...], dtype: np.dtype[Any], contiguous: bool
) -> None:
    spec = port.spec
    _refuse_values_as_storage(port, shape, dtype)
    whole_bytes = [each.dtype for each in (spec, *(port.viewed_as or ())) if each.type.bits >= 8]
    allowed = dict.fromkeys([*whole_bytes, "uint8", "int8"])
    shaped = port.viewed_as is not None or spec.layout.padded
    if sum(extent > 1 for extent in shape) > 1 and not shaped:
        wanted = f"an array of shape {spec.shape} or " if spec.strides is not None else ""
        problem = f"has shape {shape}, but {spec.summary()} takes {wanted}its flat storage"
        raise _refuse(port, f"{problem} of {spec.requirements.storage_bytes} bytes")
    if dtype.name not in allowed:
        problem = f"has dtype {dtype} and shape {shape}"
        raise _refuse(
            port, f"{problem}, but raw storage for {spec.summary()} is {' or '.join(allowed)}"
        )
    if not contiguous:
        raise _refuse(port, f"is not contiguous, as raw storage for {spec.summary()} must be")
    _check_size(port, prod(shape) * dtype.itemsize)


def _check_size(port: Port, size: int) -> None:
    needed = port.spec.requirements.storage_bytes
    if size < needed or (size > needed and not port.spec.is_view):
        amount = "at least" if port.spec.is_view else "exactly"
        fix = "; give offset_bytes to use part of a longer buffer" if size > needed else ""
        raise _refuse(
            port, f"has {size} bytes, but {port.spec.summary()} needs {amount} {needed}{fix}"
        )


def _accept_buffer(port: Port, value: Any, writes: bool) -> Accepted:
    try:
        view = memoryview(value)
    except (TypeError, ValueError, BufferError):
        wanted = "an array, a NumPy scalar, or a buffer such as bytes"
        raise _refuse(port, f"expected {wanted}, got {type(value).__name__}") from None
    with view:
        if not view.c_contiguous:
            raise _refuse(port, "is not contiguous, as raw storage must be")
        if writes and view.readonly:
            raise _refuse(port, "is read-only; pass a writable buffer, such as a bytearray")
        if view.itemsize > 1 and view.format.startswith((">", "!")):
            raise _refuse(port, f"is big-endian ({view.format}); storage is little-endian")
        if "O" in view.format:
            raise _refuse(port, "holds Python objects, not tensor bytes")
        if view.shape and view.ndim > 1:
            _refuse_values_as_storage(port, view.shape, _item_type(view))
            _refuse_reordered_axes(port, view.shape)
        _check_size(port, view.nbytes)
        if not view.nbytes:  # It may have no address.
            return _storage(port, np.empty(0, np.uint8))
        # The executor sees no format or shape, so a memoryview with either is checked each time.
        typed = isinstance(value, memoryview) and (view.itemsize > 1 or view.ndim > 1)
        return _storage(port, flat_bytes(value) if typed else value)


def _refuse_reordered_axes(port: Port, shape: tuple[int, ...]) -> None:
    """A CHW buffer has as many bytes as a row-major HWC tensor, but is not its storage."""
    spec = port.spec
    given, wanted = squeezed(shape), squeezed(spec.shape)
    is_reordered = given != wanted and sorted(given) == sorted(wanted)
    if is_reordered and port.viewed_as is None and spec.is_row_major:
        fix = 'if it holds the stored bytes, pass memoryview(x).cast("B")'
        raise _refuse(port, f"has shape {shape}, the axes of {spec.summary()} reordered; {fix}")


def _item_type(view: memoryview) -> np.dtype[Any]:
    try:
        return np.dtype(view.format)
    except (TypeError, ValueError):  # A structure.
        return np.dtype((np.void, view.itemsize))


def _storage(port: Port, argument: Any) -> Accepted:
    spec = port.spec
    back = reach(spec.shape, spec.strides or (), 0)[0]
    return Accepted(argument, 0, spec.offset + back, spec.requirements.storage_bytes)


def flat_bytes(buffer: Any) -> Array:
    if isinstance(buffer, np.ndarray):
        return np.asarray(buffer).reshape(-1).view(np.uint8)
    return np.frombuffer(buffer, np.uint8)


class _PaddedMemory(np.ndarray[Any, Any]):
    """Memory that was allocated for one padded tensor, so that its padding is nobody else's."""

    spec: TensorSpec
    address: int

    def is_for(self, spec: TensorSpec, array: Array) -> bool:
        return self.spec == spec and self.address == array.ctypes.data


def _pads_around_elements(spec: TensorSpec) -> bool:
    """Whether writing the tensor also zeroes bytes that are outside the array of its values."""
    return spec.strides is not None and bool(spec.layout.padding(spec.shape, spec.type.itemsize))


def _with_padding(port: Port, array: Array) -> Accepted:
    spec, owner = port.spec, array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    is_ours = isinstance(owner, _PaddedMemory) and owner.is_for(spec, array)
    if not is_ours:
        problem = f"writing {spec.summary()} would zero its padding, which is outside this array"
        fix = "pass the whole padded buffer or executor.allocate()"
        raise _refuse(port, f"{problem}; {fix}, or keep those bytes with a Strided output")
    # Another object than was passed, so that each call comes back here to be checked.
    return Accepted(array.view(), -spec.offset, 0, spec.requirements.storage_bytes - spec.offset)


def require_count(wanted: int, given: int) -> None:
    if given != wanted:
        advice = "; pass outputs as out=" if given > wanted else ""
        raise KernelError("invalid_buffer", "inputs", f"expected {wanted}, got {given}{advice}")


def arrange(
    names: Sequence[str], given: Sequence[Any], named: Mapping[str, Any]
) -> tuple[Any, ...]:
    """Inputs in order, from positions, keywords or one dict."""
    if len(given) == 1 and isinstance(given[0], Mapping):
        return arrange(names, (), {**given[0], **named})
    if len(given) > len(names) or set(named) != set(names[len(given) :]):
        problem = f"expected {list(names)}, got {len(given)} by position and {list(named)} by name"
        raise KernelError("invalid_buffer", "inputs", problem)
    return (*given, *(named[name] for name in names[len(given) :]))


def result_of(spec: TensorSpec, storage: Array) -> Array:
    """What a caller gets for an output that lies in these flat bytes."""
    if spec.strides is None:
        return storage[: spec.requirements.storage_bytes]
    offset = spec.offset if spec.elements else 0
    return np.ndarray(spec.shape, spec.type.numpy, storage, offset, spec.strides)


def allocator(spec: TensorSpec, *, aligned: bool) -> Callable[[], Array]:
    """Makes fresh outputs, with zeros in whatever bytes the executor leaves alone."""
    size, new = spec.requirements.storage_bytes, np.zeros if spec.has_gaps else np.empty
    byte = np.dtype(np.uint8)
    form: tuple[Any, ...] = (size,), byte, 0, (1,)
    if spec.strides is not None:
        form = spec.shape, spec.type.numpy, spec.offset if spec.elements else 0, spec.strides
    shape, dtype, offset, strides = form

    def at_aligned_address() -> Array:
        memory = new(size + ALIGNMENT, byte)
        return np.ndarray(shape, dtype, memory, alignment_gap(memory) + offset, strides)

    def with_own_padding() -> Array:
        memory = _PaddedMemory(size + ALIGNMENT, byte)
        start = alignment_gap(memory) + offset
        memory[:start] = 0
        result: Array = np.ndarray(shape, dtype, memory, start, strides)
        memory.spec, memory.address = spec, result.ctypes.data
        return result

    if _pads_around_elements(spec):
        return with_own_padding
    is_dense = size == prod(shape) * dtype.itemsize and (spec.is_row_major or spec.strides is None)
    if aligned or size >= ALIGNED_FROM_BYTES:
        is_simple = is_dense and new is np.empty
        return partial(aligned_empty, shape, dtype) if is_simple else at_aligned_address
    if is_dense:
        return partial(new, shape, dtype)
    return lambda: np.ndarray(shape, dtype, new(size, byte), offset, strides)


def aligned_empty(shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    memory = np.empty(prod(shape) * dtype.itemsize + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, memory, alignment_gap(memory))


def is_plain(allocate: Callable[[], Array]) -> bool:
    """Whether an allocator makes dense, empty arrays, as the native executor can in its place."""
    return isinstance(allocate, partial) and allocate.func in (np.empty, aligned_empty)


def is_like_fresh(out: Array, allocate: Callable[[], Array]) -> bool:
    """Whether the native executor would stand in for an allocator by making arrays like `out`."""
    if not isinstance(allocate, partial) or not is_plain(allocate):
        return False
    return (out.shape, out.dtype) == allocate.args and out.flags.c_contiguous
