"""Draw cases from a seed, check them, and time each beside its peers and the memory floor."""

import random

from . import harness
from .draws import tensors, vision

# How many cases in a hundred are of each kind.
KINDS = {
    tensors.draw_conversion: 38,
    tensors.draw_fold: 19,
    tensors.draw_movement: 7,
    tensors.draw_dot: 2,
    vision.draw_image: 16,
    vision.draw_selection: 11,
    vision.draw_detection: 7,
}
INTERFACES = ["function"] * 4 + ["executor", "run", "jit", "pipeline"]


def _text(value):
    return "x".join(map(str, value)) if isinstance(value, list) else value


def draw_case(rng):
    (kind,) = rng.choices(list(KINDS), list(KINDS.values()))
    op, words = kind(rng)
    via = words.setdefault("via", rng.choice(INTERFACES))
    if via in ("function", "run", "jit") and rng.random() < 0.5:
        words["fresh"] = 1
    if via != "cli" and rng.random() < 0.2:
        words["shift"] = rng.choice([1, 3, 7])
    return " ".join([op, *(f"{key}={_text(value)}" for key, value in words.items())])


def draw(seed, count):
    """A longer sweep begins with the cases of a shorter one."""
    rng = random.Random(seed)
    return [draw_case(rng) for _ in range(count)]


if __name__ == "__main__":
    parser = harness.parser(__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", type=int, default=300, help="how many to draw")
    options = parser.parse_args()
    harness.main(draw(options.seed, options.cases), options, compare_threads=True)
