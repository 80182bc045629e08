"""The peer of the command line: a process that converts a raw file with NumPy alone."""

import pickle
import sys
from pathlib import Path

import numpy as np

if __name__ == "__main__":
    recipe, given, result = map(Path, sys.argv[1:])
    conversion = pickle.loads(recipe.read_bytes())
    conversion.apply(conversion.source.as_stored(np.fromfile(given, np.uint8))).tofile(result)
