"""The estimates as a table, with their means and the cases that miss a goal."""

from dataclasses import dataclass
from math import prod
from statistics import geometric_mean

from .sides import Estimate

PLAIN, NEON = "plain C", "NEON"
# The goals: never behind plain C, this close to the best rival, and this far ahead on average.
RIVAL_MARGIN = 1.1
MEAN_SPEEDUP = 2

HEADING = (
    f"{'case':<22}{'shape':<13}{'core':<5}{'instr':>7}{'ours':>8}{PLAIN:>9}{NEON:>8}"
    f"{'C/ours':>8}{'rival/ours':>11}  libraries (~ marks other bits)"
)


@dataclass(frozen=True)
class Row:
    case: str
    shape: tuple[int, ...]
    core: str
    ours: Estimate
    baselines: dict[str, Estimate]

    def speedup(self, baseline):
        return self.baselines[baseline].cycles / self.ours.cycles

    @property
    def rival(self):
        """The fastest library or hand-written NEON that gives the same bits."""
        names = [name for name, each in self.baselines.items() if name != PLAIN and each.same_bits]
        return min(names, key=self.speedup, default=None)

    def __str__(self):
        elements = prod(self.shape)
        cycles = {name: f"{each.cycles / elements:.2f}" for name, each in self.baselines.items()}
        libraries = ", ".join(
            f"{name} {'' if each.same_bits else '~'}{cycles[name]}"
            for name, each in self.baselines.items()
            if name not in (PLAIN, NEON)
        )
        rival = f"{self.speedup(self.rival):.2f}" if self.rival else ""
        return (
            f"{self.case:<22}{'x'.join(map(str, self.shape)):<13}{self.core:<5}"
            f"{self.ours.instructions / elements:>7.2f}{self.ours.cycles / elements:>8.2f}"
            f"{cycles[PLAIN]:>9}{cycles.get(NEON, ''):>8}{self.speedup(PLAIN):>8.2f}{rival:>11}"
            f"  {libraries}"
        ).rstrip()


def summary(core, rows):
    mean = geometric_mean(row.speedup(PLAIN) for row in rows)
    lines = [
        f"{core}: {mean:.2f}x plain C, as a geometric mean of {len(rows)} (goal {MEAN_SPEEDUP}x)"
    ]
    rivalled = [row for row in rows if row.rival]
    if rivalled:
        mean = geometric_mean(row.speedup(row.rival) for row in rivalled)
        lines.append(f"  {mean:.2f}x the best rival with the same bits, of {len(rivalled)}")
    behind_c = [(1 / row.speedup(PLAIN), row.case) for row in rows]
    behind_rival = [(1 / row.speedup(row.rival), f"{row.case} ({row.rival})") for row in rivalled]
    for title, ratios, limit in (
        ("slower than plain C", behind_c, 1),
        (f"over {RIVAL_MARGIN}x a rival's cycles", behind_rival, RIVAL_MARGIN),
    ):
        # A ratio that prints as the limit is a tie.
        shown = sorted(((round(ratio, 2), name) for ratio, name in ratios), reverse=True)
        misses = [f"{name} {ratio:.2f}x" for ratio, name in shown if ratio > limit]
        lines.append(f"  {len(misses)} {title}" + (": " + ", ".join(misses) if misses else ""))
    return "\n".join(lines)
