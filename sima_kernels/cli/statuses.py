"""From errors and warnings to what is printed, and to the exit status."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import typer

from sima_kernels.cli import terminal
from sima_kernels.errors import KernelError


@contextmanager
def reporting() -> Iterator[None]:
    """Turn bad input into one line and exit status 1."""
    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = lambda message, *rest, **named: terminal.warn(message)
        try:
            yield
            return
        except BrokenPipeError:
            raise  # Typer leaves quietly, as befits `| head`.
        except (KernelError, ImportError) as error:  # The latter names the extra to install.
            problem = str(error)
        except OSError as error:
            problem = f"{error.filename}: {error.strerror}" if error.filename else str(error)
        except MemoryError:
            problem = "the tensors of one frame do not fit in memory"
    terminal.complain(problem)
    raise typer.Exit(1)


def for_each(paths: Sequence[Path], action: Callable[[Path], str]) -> None:
    """Report on every file, even after one has failed."""
    status = 0
    for path in paths:
        try:
            with reporting():
                terminal.say(f"{path}: {action(path)}")
        except typer.Exit as failure:
            status = failure.exit_code
    raise typer.Exit(status)
