"""The executor, which numba compiles once: it checks arguments, and runs kernels on threads.

`launch` becomes a Python builtin, and `serve` is a worker thread's whole life. Their object code is
cached like a kernel's, so a warm start never imports numba.
"""

from sima_kernels.runtime import tables as t
from sima_kernels.runtime.intrinsics import add, call, get, native, put, replace, stack

# How long a worker waits for more work before it parks.
SPIN_NANOSECONDS = 150_000
# Waking a parked worker costs the caller a system call, and the worker comes late.
WAKE_NANOSECONDS = 25_000


@native
def _now(pool: int) -> int:
    time = stack(2)
    call(get(pool, t.CLOCK), get(pool, t.CLOCK_ID), time, 0, 0)
    return get(time, 0) * 1_000_000_000 + get(time, 1)


@native
def _run(stage: int, bases: int, first: int, end: int) -> int:
    """Rounds `first` to `end` of a stage."""
    jobs = stage + 8 * t.STAGE_HEADER
    job, last_job = jobs, jobs + 8 * t.JOB * get(stage, t.JOBS)
    failure = 0
    while first < end and failure == 0:
        done, rounds = first - get(job, t.FIRST_ROUND), get(job, t.JOB_ROUNDS)
        if done >= rounds:
            jobs = job + 8 * t.JOB
        elif done >= 0:
            low, high = done * get(job, t.UNITS) // rounds, (done + 1) * get(job, t.UNITS) // rounds
            if low < high:
                failure = call(get(job, t.KERNEL), bases, get(job, t.WORDS), low, high)
        job += 8 * t.JOB
        if done < 0 or job == last_job:
            job, first = jobs, first + 1
    return failure


@native
def _share(pool: int, number: int) -> int:
    """Run a thread's own rounds, which its cache may still hold, and then help with the others'."""
    sharing = get(pool, t.SHARING)
    turn = 0
    while turn < sharing:
        slot = pool + 8 * (t.POOL_HEADER + t.SLOT * ((number + turn) % sharing))
        claimed = add(slot, t.NEXT_ROUND, 1)
        if claimed < get(slot, t.END_ROUND):
            failure = _run(get(pool, t.STAGE), get(pool, t.BASES), claimed, claimed + 1)
            if failure != 0:
                put(pool, t.FAILURE, failure)
        else:
            turn += 1
    return 0


@native
def serve(slot: int) -> int:
    pool = get(slot, t.POOL)
    since = 0
    while pool != 0:
        if get(slot, t.STATE) == t.ASSIGNED:
            if replace(slot, t.STATE, t.ASSIGNED, t.WORKING) == t.ASSIGNED:
                _share(pool, get(slot, t.NUMBER))
                put(slot, t.STATE, t.IDLE)
            since = _now(pool)
        else:
            waited = _now(pool) - since
            if waited > SPIN_NANOSECONDS and replace(slot, t.STATE, t.IDLE, t.PARKED) == t.IDLE:
                call(get(pool, t.ACQUIRE), get(slot, t.PARKING_LOCK), 1, 0, 0)
                since = _now(pool)
            elif waited > SPIN_NANOSECONDS // 16:
                call(get(pool, t.YIELD), 0, 0, 0, 0)
    return 0


@native
def _run_shared(pool: int, stage: int, bases: int, sharing: int) -> int:
    """A stage on the pool. The caller works too, and waits only for workers that have started."""
    first_slot = pool + 8 * t.POOL_HEADER
    parked = get(first_slot + 8 * t.SLOT, t.STATE) == t.PARKED
    if parked and _now(pool) - get(pool, t.LAST_END) > SPIN_NANOSECONDS:
        # Unless calls follow each other closely, wake only the workers that the stage repays.
        repaid = 1 + get(stage, t.NANOSECONDS) // WAKE_NANOSECONDS
        sharing = sharing if sharing < repaid else repaid
    if sharing == 1:
        failure = _run(stage, bases, 0, get(stage, t.ROUNDS))
        put(pool, t.LAST_END, _now(pool))
        return failure
    put(pool, t.STAGE, stage)
    put(pool, t.BASES, bases)
    put(pool, t.SHARING, sharing)
    put(pool, t.FAILURE, 0)
    end_slot = first_slot + 8 * t.SLOT * sharing
    slot, taken = first_slot, 0
    while slot < end_slot:
        put(slot, t.NEXT_ROUND, taken // sharing)
        taken += get(stage, t.ROUNDS)
        put(slot, t.END_ROUND, taken // sharing)
        slot += 8 * t.SLOT
    slot = first_slot + 8 * t.SLOT
    while slot < end_slot:
        if replace(slot, t.STATE, t.IDLE, t.ASSIGNED) == t.PARKED:
            put(slot, t.STATE, t.ASSIGNED)
            call(get(pool, t.RELEASE), get(slot, t.PARKING_LOCK), 0, 0, 0)
        slot += 8 * t.SLOT
    _share(pool, 0)
    finished = _now(pool)
    put(pool, t.LAST_END, finished)
    while slot > first_slot + 8 * t.SLOT:
        if replace(slot - 8 * t.SLOT, t.STATE, t.ASSIGNED, t.IDLE) != t.WORKING:
            slot -= 8 * t.SLOT
        elif _now(pool) - finished > SPIN_NANOSECONDS // 4:
            call(get(pool, t.YIELD), 0, 0, 0, 0)
    return get(pool, t.FAILURE)


@native
def _address(pool: int, argument: int, known: int, view: int, writes: int) -> int:
    """Where an argument's data is, or 0 unless it looks just like the one that Python accepted."""
    put(view, t.VIEW_OWNER, 0)
    if get(argument, t.OBJECT_CLASS) != get(known, t.CLASS):
        return 0
    if get(known, t.DTYPE) == 0:
        if call(get(pool, t.GET_BUFFER), argument, view, writes, 0) & 1:
            call(get(pool, t.CLEAR_ERROR), 0, 0, 0, 0)
            return 0
        differs = get(view, t.VIEW_LENGTH) ^ get(known, t.SHAPE)
        differs |= get(view, t.VIEW_ITEM_SIZE) ^ get(known, t.RANK)
        return get(view, t.VIEW_DATA) * (differs == 0)
    axis = get(argument, t.ARRAY_RANK) & 0xFFFFFFFF
    differs = (axis ^ get(known, t.RANK)) | (get(argument, t.ARRAY_DTYPE) ^ get(known, t.DTYPE))
    differs |= writes * t.WRITEABLE & ~get(argument, t.ARRAY_FLAGS)
    while differs == 0 and axis > 0:
        axis -= 1
        differs = get(get(argument, t.ARRAY_SHAPE), axis) ^ get(known, t.SHAPE + axis)
        differs |= get(get(argument, t.ARRAY_STRIDES), axis) ^ get(known, t.STRIDES + axis)
    return get(argument, t.ARRAY_DATA) * (differs == 0)


@native
def launch(pool_array: int, arguments: int, count: int) -> int:
    """`launch(binding, *inputs, *outputs)`, with CPython's METH_FASTCALL signature."""
    pool = get(pool_array, t.ARRAY_DATA)
    binding = get(get(arguments, 0), t.ARRAY_DATA)
    program, buffers = get(binding, t.PROGRAM), count - 1
    if buffers != get(binding, t.ARGUMENTS) or get(pool, t.ASKED_WORKERS) + 1 < get(
        program, t.THREADS
    ):
        return call(get(pool, t.NEW_INT), t.UNBOUND, 0, 0, 0)

    bases, ranges, views = stack(buffers + 2), stack(2 * buffers), stack(t.VIEW * buffers)
    status = seen = 0
    while seen < buffers and status != t.UNBOUND:
        known = binding + 8 * (t.BINDING_HEADER + t.SIGNATURE * seen)
        writes = 1 if seen >= get(program, t.INPUTS) else 0
        data = _address(pool, get(arguments, seen + 1), known, views + 8 * t.VIEW * seen, writes)
        low = put(ranges, 2 * seen, data + get(known, t.LOW))
        high = put(ranges, 2 * seen + 1, data + get(known, t.HIGH))
        put(bases, seen, data + get(known, t.SHIFT))
        other = seen * writes
        while other > 0:
            other -= 1
            if low < get(ranges, 2 * other + 1) and get(ranges, 2 * other) < high:
                status = t.OVERLAPPING
        if data == 0:
            status = t.UNBOUND
        seen += 1

    if status == 0:
        # Holding the GIL makes this claim atomic. Other callers get a workspace of their own.
        borrows = get(program, t.WORKSPACE_TAKEN)
        put(program, t.WORKSPACE_TAKEN, 1)
        workspace = get(program, t.WORKSPACE)
        if borrows:
            workspace = call(get(pool, t.MALLOC), get(program, t.WORKSPACE_BYTES) + 1, 0, 0, 0)
            status = t.NO_MEMORY * (workspace == 0)
        put(bases, buffers, workspace)
        put(bases, buffers + 1, get(program, t.CONSTANTS))
        thread = 0 if get(program, t.HOLDS_GIL) else call(get(pool, t.SAVE_THREAD), 0, 0, 0, 0)
        done = 0
        while done < get(program, t.STAGES) and status == 0:
            stage = get(program, t.PROGRAM_HEADER + done)
            sharing = get(stage, t.STAGE_THREADS)
            sharing = sharing if sharing <= get(pool, t.WORKERS) else get(pool, t.WORKERS) + 1
            if sharing > 1 and replace(pool, t.IN_USE, 0, 1) == 0:
                status = _run_shared(pool, stage, bases, sharing)
                put(pool, t.IN_USE, 0)
            else:
                status = _run(stage, bases, 0, get(stage, t.ROUNDS))
            done += 1
        if thread:
            call(get(pool, t.RESTORE_THREAD), thread, 0, 0, 0)
        if borrows:
            call(get(pool, t.FREE), workspace, 0, 0, 0)
        else:
            put(program, t.WORKSPACE_TAKEN, 0)

    while seen > 0:
        seen -= 1
        if get(views, t.VIEW * seen + t.VIEW_OWNER):
            call(get(pool, t.RELEASE_BUFFER), views + 8 * t.VIEW * seen, 0, 0, 0)
    return call(get(pool, t.NEW_INT), status, 0, 0, 0)
