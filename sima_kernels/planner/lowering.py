"""Turning stored nests into stages of jobs, through the workspace only where one pass cannot do."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from sima_kernels.errors import KernelError
from sima_kernels.ir import storage
from sima_kernels.ir.expr import Expr
from sima_kernels.ir.index import Index, NeedsStaging, boxes
from sima_kernels.ir.nest import Cell, Nest, Pass, Store, Use, Write, mapped
from sima_kernels.planner.box import make_box
from sima_kernels.planner.fusion import stored_nests
from sima_kernels.planner.job import Buffer, Job
from sima_kernels.planner.padding import schedule_all
from sima_kernels.spec.layouts import Strided
from sima_kernels.spec.strides import row_major
from sima_kernels.spec.tensor import TensorSpec

# Enough for two nested tilings clipped on every axis. More means that they do not nest.
MAX_BOXES = 160
# Past this many kernels, a fold counting more, staging saves seconds of compiling.
MAX_EFFORT = 28
_LAST_RESORT_BOXES = 4096


class Home(NamedTuple):
    """Where a stored nest lies."""

    buffer: Buffer
    spec: TensorSpec

    def read(self, at: Index, cell: Cell | None = None) -> Expr:
        return storage.load(self.buffer, storage.past(storage.locate(self.spec, at), cell))

    def write(self, at: Index, value: Expr, cell: Cell | None = None) -> Store:
        return storage.store(self.buffer, storage.past(storage.locate(self.spec, at), cell), value)


class _Temporary(TensorSpec):
    """The limits on users' tensors, such as their rank, do not apply to it."""

    def model_post_init(self, context: Any) -> None:
        pass


def _plain_home(nest: Nest) -> Home:
    layout = Strided.model_construct(strides_bytes=row_major(nest.shape, nest.type.itemsize))
    spec = _Temporary.model_construct(shape=nest.shape, dtype=nest.type.name, layout=layout)
    return Home(Buffer(nest.elements * nest.type.itemsize, constant=nest.constant), spec)


def _copy(nest: Nest) -> Nest:
    return mapped(lambda value: value, nest)


class Lowering:
    """`stages` run one after another; the jobs of one stage are independent."""

    def __init__(
        self, inputs: Sequence[tuple[Nest, TensorSpec]], outputs: Sequence[tuple[Nest, TensorSpec]]
    ) -> None:
        self.stages: list[list[Job]] = []
        self._homes = {nest: Home(Buffer(base=k), spec) for k, (nest, spec) in enumerate(inputs)}
        self._being_written: set[Buffer] = set()
        destinations: dict[Nest, Home] = {}
        for base, (nest, spec) in enumerate(outputs, len(inputs)):
            computed = nest.element or nest.passes
            if not computed or nest in destinations or (nest.writes_raw and not spec.is_row_major):
                nest = _copy(nest)
            destinations[nest] = Home(Buffer(base=base), spec)
        for nest in stored_nests(list(destinations)):
            if nest not in self._homes:
                self._store(nest, destinations.get(nest) or _plain_home(nest))

    def _store(self, nest: Nest, home: Home, *, may_stage_output: bool = True) -> None:
        if nest.constant is None and nest.elements:
            self._compute(nest, home, may_stage_output)
        self._homes[nest] = home

    def _compute(self, nest: Nest, home: Home, may_stage_output: bool) -> None:
        with suppress(NeedsStaging):
            return self._emit(nest, home, MAX_BOXES + len(nest.sources))
        if home.spec.strides is None and may_stage_output:
            self._store(nest, _plain_home(nest))
            return self._store(_copy(nest), home, may_stage_output=False)
        for leaf in self._stored_sources(nest):
            if self._homes[leaf].spec.strides is None:
                self._make_plain(leaf)
        with suppress(NeedsStaging):
            return self._emit(nest, home, MAX_BOXES + len(nest.sources))
        for source, _ in nest.sources:
            self._make_plain(source)
        with suppress(NeedsStaging):
            return self._emit(nest, home, _LAST_RESORT_BOXES)
        problem = f"computing a tensor of shape {nest.shape} needs over {_LAST_RESORT_BOXES} boxes"
        raise KernelError("unsupported", "", f"{problem}; use simpler layouts or access maps")

    def _stored_sources(self, nest: Nest) -> list[Nest]:
        found: dict[Nest, None] = {}
        for source, _ in nest.sources:
            found |= dict.fromkeys(
                [source] if source in self._homes else self._stored_sources(source)
            )
        return list(found)

    def _make_plain(self, nest: Nest) -> None:
        """Give a nest a row-major home from here on."""
        if nest not in self._homes:
            self._store(nest, _plain_home(nest))
        elif not self._homes[nest].spec.is_row_major:
            home = _plain_home(nest)
            self._emit(_copy(nest), home, _LAST_RESORT_BOXES)
            self._homes[nest] = home

    def _readers(self, nest: Nest, known: dict[Any, Expr]) -> list[Callable[..., Expr]]:
        def read(source: Nest, use: Use, at: Index, cell: Cell | None = None) -> Expr:
            key = (source, at, cell)
            if key not in known:
                if use is Use.RAW:
                    self._make_plain(source)
                if source in self._homes:
                    known[key] = self._homes[source].read(at, cell)
                else:
                    assert source.element
                    known[key] = source.element(at, *self._readers(source, known))
            return known[key]

        return [partial(read, source, use) for source, use in nest.sources]

    def _emit(self, nest: Nest, home: Home, limit: int) -> None:
        def whole(at: Index, write: Write, *readers: Any) -> list[Store]:
            assert nest.element
            return [write(at, nest.element(at, *readers))]

        def write_padding(at: Index, value: Expr, cell: Cell) -> Store:
            return storage.store(home.buffer, cell, value)

        def at_point(each: Pass, write: Any, at: Index) -> Any:
            return each.body(at, write, *self._readers(nest, {}))

        passes = [(each, home.write) for each in nest.passes or [Pass(nest.shape, whole)]]
        passes += [(each, write_padding) for each in storage.padding(home.spec)]  # type: ignore[misc]
        passes.sort(key=lambda each: each[0].phase)
        phases = []
        for _, group in groupby(passes, lambda each: each[0].phase):
            found = [
                make_box(*box)
                for each, write in group
                for box in boxes(each.extents, partial(at_point, each, write), limit)
            ]
            phases.append([Job(schedule) for schedule in schedule_all(found)])
        kernels = {job.kernel for jobs in phases for job in jobs}
        effort = sum(1 + 2 * len(kernel.stretches) for kernel in kernels)
        if (
            limit < _LAST_RESORT_BOXES
            and len(kernels) > 1
            and effort > MAX_EFFORT + len(passes) + len(nest.sources)
        ):
            raise NeedsStaging
        for jobs in filter(None, phases):
            used = {buffer for job in jobs for buffer in job.buffers}
            if not self.stages or used & self._being_written:
                self.stages.append([])
                self._being_written.clear()
            self.stages[-1] += jobs
            self._being_written.add(home.buffer)
