"""What a detector's heads are for, by their names, and what their scores are, by their ranges."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from reprlib import repr as shorten
from typing import get_args

from sima_kernels.detection.checks import WITH_SOFTMAX
from sima_kernels.detection.code_ranges import code_ranges
from sima_kernels.detection.decoder import Scores
from sima_kernels.errors import invalid, unknown
from sima_kernels.trace.nodes import Value

# Each role, and the names that stand for it before a level's number.
_STEMS = {
    "boxes": ("boxes", "bbox", "ssd_loc"),
    "scores": ("scores", "class_prob", "class_logit", "ssd_confidence"),
    "objectness": ("objectness",),
    "keypoints": ("keypoints", "keypoint", "kpt"),
    "coefficients": ("coefficients", "mask_coeff"),
    "prototypes": ("prototypes", "mask"),
}
_ROLES = {stem: role for role, stems in _STEMS.items() for stem in stems}
_NAME = re.compile(r"(?P<stem>.*?)(?:_(?P<level>[0-9]{1,6}))?", re.DOTALL)

# The names of each role's heads, finest level first.
Roles = dict[str, list[str]]


def roles_by_name(outputs: Sequence[str]) -> Roles:
    levels: dict[str, list[tuple[int, str]]] = defaultdict(list)
    for name in outputs:
        parts = _NAME.fullmatch(name.rpartition("/")[2].lower())
        if not parts or parts["stem"] not in _ROLES:
            raise _unsettled(f"the name of the head {name!r} does not tell its role", outputs)
        role, level = _ROLES[parts["stem"]], int(parts["level"] or 0)
        if twin := dict(levels[role]).get(level):
            raise _unsettled(f"{twin!r} and {name!r} are both {role} of one level", outputs)
        levels[role].append((level, name))
    return {role: [name for _, name in sorted(heads)] for role, heads in levels.items()}


def _unsettled(problem: str, outputs: Sequence[str]) -> Exception:
    form = 'heads={"boxes": [...], "scores": [...]}'
    return invalid("heads", f"{problem}; give {form}, finest level first, from {list(outputs)}")


def given_roles(heads: object, outputs: Sequence[str]) -> Roles:
    """The argument `heads`, checked. It has a name or a list of names for each role."""
    if not isinstance(heads, Mapping):
        raise _unsettled(f"expected a dict, got {shorten(heads)}", outputs)
    roles: Roles = {}
    used: set[str] = set()
    for role, given in heads.items():
        if role not in _STEMS:
            raise unknown("role", role, _STEMS, "heads")
        names = [given] if isinstance(given, str) else given
        if not isinstance(names, list | tuple) or not names:
            raise invalid(
                f"heads.{role}", f"expected a name or a list of them, got {shorten(given)}"
            )
        for name in names:
            if name not in outputs:
                raise unknown("head", name, outputs, f"heads.{role}")
            if name in used:
                raise invalid(f"heads.{role}", f"{name!r} is given twice")
            used.add(name)
        roles[role] = list(names)
    return roles


def kind_of_scores(heads: Mapping[str, Value], family: str, given: object) -> object:
    """Whether these heads hold logits or probabilities. `given` may be None."""
    ruled_out: dict[str, str] = {}
    for name, head in heads.items():
        for codes in code_ranges(head):
            span = f"the codes of the head {name!r} run {codes.span}"
            if not codes.may_hold_logits(of_softmax=family in WITH_SOFTMAX):
                ruled_out.setdefault("logits", f"{span}, which is no range for logits")
            if not codes.may_hold_probabilities:
                ruled_out.setdefault(
                    "probabilities", f"{span}, which is no range for probabilities"
                )
    possible = [kind for kind in get_args(Scores) if kind not in ruled_out]
    if not possible:
        raise invalid("heads", ", and ".join(ruled_out.values()))
    if isinstance(given, str) and given.lower() in ruled_out:
        raise invalid("scores", f"is {given!r}, but {ruled_out[given.lower()]}; leave it out")
    if given is None and len(possible) > 1:
        reason = f"the manifest has no 8-bit range for {next(iter(heads))!r} that tells"
        raise invalid("scores", f'{reason}; give scores="logits" or scores="probabilities"')
    return possible[0] if given is None else given
