"""A program in words: loops, vector axes, threads and bytes moved."""

from typing import Any

from sima_kernels.planner.job import Job
from sima_kernels.planner.program import Program


def describe(program: Program, threads: int) -> dict[str, Any]:
    stages = [
        {"threads": stage.threads, "boxes": [_describe_job(job) for job in jobs]}
        for stage, jobs in zip(program.stages(threads), program.jobs)
    ]
    return {
        "bytes_moved": sum(job.box.bytes_moved for jobs in program.jobs for job in jobs),
        "workspace_bytes": program.workspace_bytes,
        "kernels": len({job.kernel for jobs in program.jobs for job in jobs}),
        "threads": max((stage["threads"] for stage in stages), default=1),  # type: ignore[type-var]
        "passes": stages,
    }


def _describe_job(job: Job) -> dict[str, Any]:
    schedule = job.schedule
    in_register = [
        run.unrolled[0] for sweep in schedule.sweeps for run in sweep.runs if run.in_register
    ]
    notes = {
        "transposes in registers": schedule.transposes,
        "keeps a row of accumulators": schedule.keeps_row,
        "scans in registers": in_register and not schedule.merges,
        "copies or fills whole runs": schedule.in_bulk,
        "merges lanes": schedule.merges,
        "zeroes padding": schedule.zeros_after,
        "has a 256-entry table": job.tables,
        "stores around the cache": job.kernel.operands[0].traffic == "streamed",
    }
    return {
        "loops": [dim.extent for dim in reversed(job.box.dims)],
        "reduced": [[dim.extent for dim in reversed(dims)] for dims in job.box.reduced],
        "vector": [
            [span.dim.extent if schedule.in_bulk else span.count, span.dim.extent]
            for span in reversed(in_register[:1] or schedule.lanes)
        ],
        "unrolled": [[span.count, span.dim.extent] for span in reversed(schedule.unrolled)],
        "bytes_moved": job.box.bytes_moved,
        "notes": [note for note, applies in notes.items() if applies],
    }


def narrate(description: dict[str, Any]) -> list[str]:
    """The lines that `explain` prints for a description."""
    lines = []
    for number, stage in enumerate(description["passes"], 1):
        lines.append(f"pass {number}: threads {stage['threads']}")
        for box in stage["boxes"]:
            parts = [f"loops {_product(box['loops'])}"]
            if box["reduced"]:
                parts.append(f"folding {' + '.join(map(_product, box['reduced']))}")
            for kind in ("vector", "unrolled"):
                if box[kind]:
                    parts.append(f"{kind} axis {_product(f'{n} of {all}' for n, all in box[kind])}")
            if not box["vector"]:
                parts.append("scalar, no vector axis")
            lines.append(f"  {'; '.join(parts + box['notes'])}")
    totals = "bytes moved {bytes_moved:,}; workspace {workspace_bytes:,} bytes; kernels {kernels}"
    return [*lines, totals.format(**description)]


def _product(factors: Any) -> str:
    return " x ".join(map(str, factors)) or "1"
