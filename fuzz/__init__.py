"""Fuzzers, run from the repository root.

python -m fuzz.differential --seed 1 --minutes 15
python -m fuzz.readers json --minutes 15
python -m fuzz.readers manifest --minutes 15
"""
