"""Which stored nests are computed in bands, and with which producers. `bands.py` cuts the bands."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from operator import itemgetter
from typing import NamedTuple

from sima_kernels.ir.index import CannotFuse
from sima_kernels.ir.lengths import length_of
from sima_kernels.ir.nest import Formula, Nest
from sima_kernels.planner.bands import SHAREABLE_BANDS, cached_bytes, in_bands
from sima_kernels.planner.box import Box
from sima_kernels.planner.drafts import (
    BRIEF_NANOSECONDS,
    CLEAR_GAIN,
    Drafter,
    require_few_kernels,
    time_of,
)
from sima_kernels.planner.estimates import estimate
from sima_kernels.planner.fusion import Stored, stored_sources
from sima_kernels.planner.job import Job
from sima_kernels.planner.lookahead import already_fetched, lookahead
from sima_kernels.planner.machine import Machine
from sima_kernels.planner.passes import Group
from sima_kernels.planner.scheduling import schedule, whole_bytes

# Finding bands takes time for each phase, and a softmax inside a decoder needs fewer than this.
MAX_PHASES = 8
# A band is the least that a thread can take, so long ones must be many enough to share.
MAX_BAND_NANOSECONDS = 25_000
# Estimates move bytes at the second cache's rate. The last cache and memory take this many
# times as long.
LAST_CACHE_SLOWDOWN, MEMORY_SLOWDOWN = 1.5, 4
# An op's own phases are laid out for bands, and whole they often take longer than estimated.
RISK_INSIDE_OP = 1.3
# The phases of bands that waste less than this share of their time are not cut in two.
TOLERATED_WASTE = 1 / 5
# Memory is read and written more slowly in runs that are shorter than this.
SHORT_ROW_BYTES = 4096
# A product whose bands are single rows reads all of its other factor for each of them.
MAX_REREADS = 4
# The kernels that each producer may add to those that `require_few_kernels` allows.
KERNELS_PER_PHASE = 4


class Banded(NamedTuple):
    """The producers of a nest, each before those it reads, and a group for each kind of band."""

    producers: list[Stored]
    groups: list[Group]

    @property
    def jobs(self) -> list[Job]:
        return [job for group in self.groups for job in group.jobs]


def choose_bands(
    stored: list[Stored], computed: list[Stored], counts: Collection[Nest], drafter: Drafter
) -> dict[Stored, Banded]:
    """Those of `computed` that gain from bands. `counts` are the run-time lengths."""
    waiting = [each for each in computed if isinstance(each.nests[0], Formula)]
    if len(waiting) < 2:
        return {}
    by_nest = {nest: each for each in stored for nest in each.nests}
    readers: dict[Stored, set[Stored]] = {each: set() for each in stored}
    for each in computed:
        for source in stored_sources(each, by_nest):
            readers[source].add(each)

    def private_producers(root: Stored, candidates: list[Stored]) -> list[Stored]:
        """The candidates that only `root` needs, each before those it reads."""
        found = [root]
        for each in reversed(candidates):
            internal = all(drafter.placed[nest].buffer.base is None for nest in each.nests)
            internal = internal and not each.is_whole
            length = length_of(each.nests[0].shape)
            alike = length is length_of(root.nests[0].shape) and each.nests[0] not in counts
            if internal and alike and readers[each] and readers[each] <= set(found):
                found.append(each)
            if len(found) == MAX_PHASES:
                break
        return found[1:]

    chosen = {}
    while waiting:
        root = waiting.pop()
        private = private_producers(root, waiting)
        # A single value, such as the whole tensor's maximum, may belong before the bands.
        spread = [each for each in private if each.nests[0].elements > 1]
        attempts = [private]
        if spread != private:
            attempts.append(private_producers(root, spread[::-1]))
        if len(private) > 2:  # The first to run may be a transpose, whose rows make no bands.
            attempts.append(private[:-1])
        longest = next(_possible(root, attempts, drafter), None)
        if longest and (best := _quickest(root, longest, readers, drafter)):
            chosen[root] = best
            waiting = [each for each in waiting if each not in best.producers]
    return chosen


def _possible(root: Stored, attempts: Iterable[list[Stored]], drafter: Drafter) -> Iterator[Banded]:
    for producers in filter(None, attempts):
        with suppress(CannotFuse):
            yield Banded(producers, _groups(root, producers, drafter))


def _quickest(
    root: Stored, longest: Banded, readers: Mapping[Stored, set[Stored]], drafter: Drafter
) -> Banded | None:
    """Those bands, or ones with fewer phases, or None where whole tensors are clearly quicker.

    It is also None where a phase is better cut in two. Lowering cuts it, and then asks again.
    """
    producers, banded = longest.producers, estimate(longest.jobs)
    to_beat = banded.total / CLEAR_GAIN
    if to_beat < BRIEF_NANOSECONDS:
        return longest
    drafts = {each: drafter.draft(each.nests) for each in (root, *producers)}
    unbanded = {each: time_of(jobs) for each, jobs in drafts.items()}
    if banded.wasted > max(BRIEF_NANOSECONDS, banded.total * TOLERATED_WASTE):
        cuts = {each: drafter.best_cut(each.nests, jobs) for each, jobs in drafts.items()}
        times = (cut.nanoseconds if cut else unbanded[each] for each, cut in cuts.items())
        if any(cuts.values()) and sum(times) < to_beat:
            return None
    if to_beat <= sum(unbanded.values()):
        return longest

    def time_with(kept: list[Stored], own_time: float) -> float:
        """The producers that are left out are taken to make good bands of their own."""
        left_out = [each for each in producers if each not in kept]
        stored_whole = [each for each in left_out if not readers[each].isdisjoint([root, *kept])]
        large = [each for each in stored_whole if _size(each) > cached_bytes(drafter.machine)]
        waiting = sum(_beyond_cache(_size(each), drafter.machine) for each in large)
        splits_op = any(_op(each) in map(_op, readers[each]) for each in large)
        total = own_time + sum(unbanded[each] for each in left_out) + waiting
        return total * (RISK_INSIDE_OP if splits_op else 1)

    options: list[tuple[float, Banded | None]] = [(to_beat, longest)]
    for each in _possible(root, (producers[:k] for k in range(len(producers))), drafter):
        options.append((time_with(each.producers, time_of(each.jobs) / CLEAR_GAIN), each))
    options.append((time_with([], unbanded[root]), None))
    return min(options, key=itemgetter(0))[1]


def _size(stored: Stored) -> int:
    return sum(nest.elements * nest.type.itemsize for nest in stored.nests)


def _op(stored: Stored) -> str | None:
    return stored.nests[0].origin


def _beyond_cache(size: int, machine: Machine) -> float:
    """The nanoseconds that a store and a load add, if these bytes leave the second cache."""
    slowdown = LAST_CACHE_SLOWDOWN if 2 * size <= machine.last_cache_bytes else MEMORY_SLOWDOWN
    return 2 * size * (slowdown - 1) / machine.bytes_per_nanosecond


def _indexes_short_rows(box: Box) -> bool:
    """Whether a run-time index needs every row of a producer, so that bands cut the rows short."""
    if box.has_planned_indices or len(box.dims) < 2 or not box.bands or box.in_scratch(0):
        return False
    row, rows = box.dims[:2]
    is_cut = abs(box.bands[0].strides[0]) < abs(rows.strides[0])
    is_short = row.extent * box.pitch(0) < SHORT_ROW_BYTES
    return is_cut and is_short and box.index_changes(rows, filter(box.in_scratch, box.in_memory))


def _groups(root: Stored, producers: list[Stored], drafter: Drafter) -> list[Group]:
    """Raises `CannotFuse` where whole tensors are better than bands."""
    machine, groups = drafter.machine, []
    for found in in_bands(root, producers, drafter.placed, machine):
        parts = [part for box in found for part in whole_bytes(box)]
        prefetches = lookahead(parts, machine)
        fetched = already_fetched(prefetches, machine)
        jobs = [
            Job(part, schedule(part, machine), machine, prefetches.get(k, ()), fetched=fetched)
            for k, part in enumerate(parts)
        ]
        groups.append(Group(jobs, in_bands=True))
    counts = [group.jobs[0].box.band_count for group in groups]
    times = [sum(job.nanoseconds for job in g.jobs) / n for g, n in zip(groups, counts)]
    if sum(counts) < SHAREABLE_BANDS and max(times) > MAX_BAND_NANOSECONDS:
        raise CannotFuse("its few bands could not be shared among threads")
    jobs = [job for group in groups for job in group.jobs]
    fits = sum(map(_size, producers)) <= machine.l2_bytes
    if fits and any(_indexes_short_rows(job.box) for job in jobs):
        raise CannotFuse("its bands would be strips of columns, though all of it fits the cache")
    require_few_kernels(jobs, KERNELS_PER_PHASE * len(producers))
    if (moved := sum(job.box.bytes_moved for job in jobs)) > MAX_REREADS * machine.l2_bytes:
        wholes = [job for each in (root, *producers) for job in drafter.draft(each.nests) or jobs]
        if moved > MAX_REREADS * sum(job.box.bytes_moved for job in wholes):
            raise CannotFuse("each band would read a large operand again")
    return groups
