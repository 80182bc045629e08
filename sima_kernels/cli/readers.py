"""Open raw, .npy and .npz files, and match them to a spec's names."""

import io
import math
import os
import stat
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import IO, Any

import numpy as np
import typer
from numpy.lib import format as npy

from sima_kernels.cli.formats import other_format
from sima_kernels.errors import KernelError
from sima_kernels.spec.arrays import Array
from sima_kernels.spec.tensor import TensorSpec

_DAMAGE = (
    EOFError,
    NotImplementedError,
    RuntimeError,
    SyntaxError,
    TokenError,
    TypeError,
    ValueError,
    zipfile.BadZipFile,
    zlib.error,
)


@dataclass(frozen=True)
class Source:
    """The bytes of a raw file, or of an array in row-major order."""

    path: Path
    label: str
    stream: IO[bytes]
    size: int
    dtype: np.dtype[Any] | None = None
    shape: tuple[int, ...] = ()
    start: int = 0
    """Where the data begins in the stream."""

    def error(self, problem: str) -> KernelError:
        return KernelError("invalid_file", self.label, problem)

    def read(self, size: int) -> Array:
        with _blaming(self.label, "cannot be read"):
            data = self.stream.read(size)
        if len(data) < size:
            raise self.error("it ended early; was it changed while being read?")
        return np.frombuffer(data, np.uint8)

    def rewind(self) -> None:
        with _blaming(self.label, "cannot be read"):
            self.stream.seek(self.start)

    def element_type(self, spec: TensorSpec) -> np.dtype[Any] | None:
        """A .npy header cannot name bfloat16 and its like, and calls them void."""
        is_void = self.dtype is not None and self.dtype.kind == "V"
        if is_void and not spec.type.in_numpy and self.dtype == f"V{spec.type.itemsize}":
            return spec.type.numpy
        return self.dtype


def open_sources(
    arguments: Sequence[str], specs: Mapping[str, TensorSpec], stack: ExitStack, option: str
) -> dict[str, Source]:
    """Sources in the spec's order. NAME=FILE and .npz members go by name, the rest in order."""
    named: dict[str, Source] = {}
    loose: list[Source] = []

    def assign(name: str, source: Source) -> None:
        if named.setdefault(name, source) is not source:
            raise typer.BadParameter(f"{name!r} is given twice", param_hint=option)

    for argument in arguments:
        prefixes = [name for name in specs if argument.startswith(f"{name}=")]
        name = max(prefixes, key=len) if prefixes and not os.path.exists(argument) else None
        path = Path(argument if name is None else argument[len(name) + 1 :])
        if path.suffix.lower() != ".npz":
            members = {None: _open_file(path, stack)}
        else:
            members = _open_archive(path, list(specs) if name is None else [name], stack)
        for key, source in members.items():
            if (target := name or key) is None:
                loose.append(source)
            else:
                assign(target, source)
    rest = [name for name in specs if name not in named]
    if loose and len(loose) != len(rest):
        problem = f"the spec has {list(specs)}, but {len(named) + len(loose)} were given"
        raise typer.BadParameter(problem, param_hint=option)
    named.update(zip(rest, loose))
    return {name: named[name] for name in specs if name in named}


def open_inputs(
    arguments: Sequence[str], specs: Mapping[str, TensorSpec], stack: ExitStack
) -> dict[str, Source]:
    sources = open_sources(arguments, specs, stack, "INPUT")
    if missing := [name for name in specs if name not in sources]:
        raise typer.BadParameter(f"nothing was given for {missing}", param_hint="INPUT")
    return sources


@contextmanager
def _blaming(label: str, what: str) -> Iterator[None]:
    try:
        yield
    except KernelError:
        raise
    except _DAMAGE as error:
        raise KernelError("invalid_file", label, f"{what}: {error}") from None


def _regular_file(path: Path, stack: ExitStack) -> io.BufferedReader:
    if not stat.S_ISREG(path.stat().st_mode):
        raise KernelError("invalid_file", str(path), "is not a regular file, so it has no size")
    return stack.enter_context(path.open("rb"))


def _open_file(path: Path, stack: ExitStack) -> Source:
    if kind := other_format(path):
        fix = "save its values with numpy.save, or name it .bin if it really is raw storage"
        raise KernelError("invalid_file", str(path), f"its name says {kind}, not raw bytes; {fix}")
    file = _regular_file(path, stack)
    whole = Source(path, str(path), file, os.fstat(file.fileno()).st_size)
    # Under another name, a header would pass for data and shift every value.
    is_array = path.suffix.lower() == ".npy" or file.peek().startswith(npy.MAGIC_PREFIX)
    return _array_in(whole) if is_array else whole


def _open_archive(path: Path, names: list[str], stack: ExitStack) -> dict[Any, Source]:
    """The members that have these names, or else the only one, which then has no name."""
    with _blaming(str(path), "is not a readable .npz file"):
        archive = stack.enter_context(zipfile.ZipFile(_regular_file(path, stack)))
        members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
        wanted: dict[Any, zipfile.ZipInfo] = {n: members[n] for n in names if n in members}
        if not wanted and len(members) == 1:
            wanted = {None: archive.infolist()[0]}
        if not wanted:
            problem = f"it holds {list(members)[:20]}, but the spec has {names}"
            raise KernelError("invalid_file", str(path), problem)
        return {
            name: _array_in(
                Source(
                    path,
                    f"{path}[{info.filename.removesuffix('.npy')}]",
                    stack.enter_context(archive.open(info)),
                    info.file_size,
                )
            )
            for name, info in wanted.items()
        }


def _array_in(whole: Source) -> Source:
    with _blaming(whole.label, "is not a readable .npy file"):
        is_first_version = npy.read_magic(whole.stream) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_first_version else npy.read_array_header_2_0
        try:
            shape, is_fortran, dtype = read_header(whole.stream)
        except ValueError as error:
            if "'<f1'" not in str(error):
                raise
            raise whole.error("NumPy cannot read float8_e5m2 back; save x.view('V1')") from None
    if dtype.hasobject:
        raise whole.error("it holds pickled objects, which are never loaded; save a numeric array")
    if dtype.byteorder == ">":
        fix = f"save x.astype({dtype.newbyteorder('<').str!r})"
        raise whole.error(f"{dtype.str!r} is big-endian, but storage is little-endian; {fix}")
    size, present = math.prod(shape) * dtype.itemsize, whole.size - whole.stream.tell()
    if min(shape, default=0) < 0 or size != present:
        raise whole.error(
            f"{dtype} {shape} takes {size:,} bytes, but {present:,} follow the header"
        )
    stream = whole.stream
    if is_fortran and size:
        stored = whole.read(size).view(f"V{dtype.itemsize}").reshape(shape, order="F")
        stream = io.BytesIO(stored.tobytes())
    return Source(whole.path, whole.label, stream, size, dtype, shape, stream.tell())
