"""The functions on arrays, which also work on traced values."""
