"""The int64 tables that Python fills and the native executor reads: each name is a word's place."""

from sima_kernels.limits import MAX_RANK

# The pool, one for the process. Words that different threads write are a cache line apart.
(CLOCK, CLOCK_ID, YIELD, ACQUIRE, RELEASE, SAVE_THREAD, RESTORE_THREAD, NEW_INT) = range(8)
(GET_BUFFER, RELEASE_BUFFER, CLEAR_ERROR, MALLOC, FREE, WORKERS, ASKED_WORKERS) = range(8, 15)
IN_USE, LAST_END = 16, 17
STAGE, BASES, SHARING, FAILURE = range(24, 28)
POOL_HEADER = 32
# Then a slot for each thread. The caller's is the first.
STATE, PARKING_LOCK, POOL, NUMBER = range(4)
NEXT_ROUND, END_ROUND = 8, 9
SLOT = 16
IDLE, PARKED, ASSIGNED, WORKING = range(4)

# A program: a header, then the address of each stage.
INPUTS, THREADS, HOLDS_GIL, CONSTANTS, WORKSPACE, WORKSPACE_BYTES, WORKSPACE_TAKEN, STAGES = range(
    8
)
PROGRAM_HEADER = 8
# A stage: a header, then a record for each job, which spreads its units over its rounds.
STAGE_THREADS, NANOSECONDS, ROUNDS, JOBS, STAGE_HEADER = range(5)
KERNEL, WORDS, UNITS, FIRST_ROUND, JOB_ROUNDS, JOB = range(6)

# A binding: the program's address and the argument count, then what each argument looked like when
# Python accepted it. A buffer that is not an array has a DTYPE of 0, its length in SHAPE and its
# item size in RANK.
PROGRAM, ARGUMENTS, BINDING_HEADER = range(3)
CLASS, DTYPE, RANK, SHIFT, LOW, HIGH, SHAPE = range(7)
STRIDES = SHAPE + MAX_RANK
SIGNATURE = STRIDES + MAX_RANK

# Results besides 0 and a kernel's failed check.
UNBOUND, OVERLAPPING, NO_MEMORY = 0xFFFF, 0xFFFE, 0xFFFD

# Words of CPython's PyObject and NumPy's PyArrayObject, the same in NumPy 1 and 2.
_HEAD = object.__basicsize__ // 8
OBJECT_CLASS = _HEAD - 1
ARRAY_DATA, ARRAY_RANK, ARRAY_SHAPE, ARRAY_STRIDES, _, ARRAY_DTYPE, ARRAY_FLAGS = range(
    _HEAD, _HEAD + 7
)
WRITEABLE = 0x400
# Words of a Py_buffer.
VIEW_DATA, VIEW_OWNER, VIEW_LENGTH, VIEW_ITEM_SIZE, VIEW = 0, 1, 2, 3, 10
