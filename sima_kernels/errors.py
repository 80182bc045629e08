"""The one exception that loading, running and tracing raise."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from reprlib import repr as shorten

from pydantic import ValidationError

MAX_MESSAGE_CHARACTERS = 2000


class KernelError(ValueError):
    """Bad input: `code` is its kind, `field` the path to it, and `message` the cause and fix.

    The codes are `invalid_spec`, `invalid_buffer`, `invalid_file`, `unsupported`, `limit`,
    `index` and `trace`. A long field or message loses its middle.
    """

    def __init__(self, code: str, field: str, message: str) -> None:
        field, message = _bounded(field), _bounded(message)
        super().__init__(code, field, message)
        self.code = code
        self.field = field
        self.message = message

    def __str__(self) -> str:
        return f"{self.field}: {self.message}" if self.field else self.message


def _bounded(text: str) -> str:
    """Messages quote users' values, of any size. The cause comes first and the fix last."""
    if len(text) <= MAX_MESSAGE_CHARACTERS:
        return text
    gap = " [...] "
    kept = (MAX_MESSAGE_CHARACTERS - len(gap)) // 2
    return text[:kept] + gap + text[-kept:]


def invalid(field: str, message: str) -> KernelError:
    return KernelError("invalid_spec", field, message)


def unknown(
    what: str, name: object, known: Iterable[str], field: str = "", *, guess: bool = True
) -> KernelError:
    """The error for a name that is not among `known`, with the likeliest meant one or else all."""
    choices = list(known)
    close = get_close_matches(str(name)[:80].lower(), choices, n=1) if guess else []
    advice = f"did you mean {close[0]!r}?" if close else f"use one of {', '.join(choices)}"
    return invalid(field, f"unknown {what} {shorten(name)}; {advice if choices else 'remove it'}")


def join_path(*parts: str | int) -> str:
    """
    >>> join_path("input", "shape", 2)
    'input.shape[2]'
    """
    pieces = (f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts if part != "")
    return "".join(pieces).replace(".[", "[").removeprefix(".")


@contextmanager
def translated(*prefix: str | int) -> Iterator[None]:
    """Raise pydantic's errors as KernelError, with `prefix` before the field's path."""
    try:
        yield
    except ValidationError as failure:
        first = failure.errors(include_url=False)[0]
        cause = first.get("ctx", {}).get("error")
        if first["type"] in ("too_long", "string_too_long"):
            most = first["ctx"]["max_length"]
            what = "characters" if first["type"] == "string_too_long" else "entries"
            what = "axes (the rank)" if "shape" in first["loc"][-1:] else what
            cause = KernelError(
                "limit", "", f"{shorten(first['input'])} has more than {most} {what}"
            )
        elif not isinstance(cause, KernelError):
            got = "" if first["type"] == "missing" else f", got {shorten(first['input'])}"
            code = "limit" if first["type"] == "less_than_equal" else "invalid_spec"
            cause = KernelError(code, "", f"{cause or first['msg']}{got}")
        field = join_path(*prefix, *first["loc"], cause.field)
        raise KernelError(cause.code, field, cause.message) from None
    except KernelError as error:
        if not prefix:
            raise
        raise KernelError(error.code, join_path(*prefix, error.field), error.message) from None
