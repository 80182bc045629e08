"""Whether this thread is tracing, and whether it keeps graphs."""

import threading


class _State(threading.local):
    def __init__(self) -> None:
        self.traces: list[bool] = []
        self.retainers = 0
        # Traces and retainers together, since each look at this state costs a cached call 4%.
        self.blocks = 0
        # The steps that the current trace has recorded.
        self.steps = 0


state = _State()


class InTracing:
    """Marks a block as tracing; `dynamic` means that extents may change afterwards."""

    def __init__(self, dynamic: bool = False) -> None:
        self.dynamic = dynamic

    def __enter__(self) -> None:
        if not state.traces:
            state.steps = 0
        state.traces.append(self.dynamic)
        state.blocks += 1

    def __exit__(self, *exception: object) -> None:
        state.traces.pop()
        state.blocks -= 1


class RetainGraph:
    """Within this block a jitted call leaves its pipeline and every value in `jitted.graph`."""

    def __enter__(self) -> None:
        state.retainers += 1
        state.blocks += 1

    def __exit__(self, *exception: object) -> None:
        state.retainers -= 1
        state.blocks -= 1


def in_tracing() -> bool:
    return bool(state.traces)


def in_dynamic_tracing() -> bool:
    """Whether the outermost trace is shapeless."""
    return state.traces[:1] == [True]


def retain_graph() -> bool:
    return state.retainers > 0
