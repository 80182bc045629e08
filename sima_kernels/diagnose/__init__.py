"""Why does the board disagree with the laptop?

`case` pairs a spec with a dump and golden values, and `measure` gives the error of one output.
`search` tries the `edits` that could explain it, after `screening` the `candidates` for each
stored tensor. `report` holds the result. The pictures need matplotlib and are imported on use.
"""

from sima_kernels.diagnose.comparison import compare
from sima_kernels.diagnose.measure import OutputError
from sima_kernels.diagnose.report import Comparison, Suspect

__all__ = ["Comparison", "OutputError", "Suspect", "compare"]
