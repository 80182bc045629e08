"""The kinds of differential case. Each draws one program and raises if it misbehaves."""

import json
from functools import partial
from math import prod

import numpy as np

import sima_kernels as sk
from fuzz import narrow_data, numpy_functions, operations
from fuzz.buffers import check_failure, check_run, stored
from fuzz.decoders import decoder
from fuzz.programs import Program, document
from fuzz.selections import Selection
from tests.images import drawing
from tests.reference import assert_same_bits, dtypes, images
from tests.reference.guard import SIDES, guarded
from tests.reference.layouts import to_storage


def conversion(draw):
    """One dequant, quant or cast between any two types and layouts."""
    check_conversion(draw, draw.spec(draw.shape(), draw.dtype(dtypes.ALL)), draw.spec)


def packed(draw):
    """Sub-byte codes in rows of whole bytes, converted into a layout that has padding."""
    shape = [draw.choice([1, 2, 3, 3, 5, 8, 17]) for _ in range(draw.randint(1, 3))]
    shape.append(8 * draw.choice([1, 2, 5, 10, 33]))
    dtype = draw.choice([*dtypes.SUB_BYTE_INTEGERS, *dtypes.SUB_BYTE_FLOATS])
    check_conversion(draw, sk.TensorSpec(shape=shape, dtype=dtype), draw.padded_spec)


def check_conversion(draw, source, target_spec):
    raw, x = stored(draw, source, draw.values(source.shape, source.dtype))
    with np.errstate(invalid="ignore"):
        targets = operations.CHAINABLE if np.isnan(x).any() else dtypes.ALL
    chosen = operations.conversion(draw, x, targets, source.dtype)
    target = target_spec(x.shape, chosen.dtype, writable=True)
    fields = {"input": document(source), "output": document(target), "params": chosen.params}
    text = json.dumps({"op": chosen.op, **fields})
    draw.describe(text)
    check_run(draw, sk.loads(text), [raw], [chosen.oracle(x)])


def check_outputs(program, runnable):
    expected = [program.values[at] for at in program.outputs]
    check_run(program.draw, runnable, program.storage, expected)


def single_plan(program):
    ((at, (_, reads)),) = program.steps.items()
    specs = [document(program.inputs[read][0]) for read in reads]
    operands = {"input": specs[0]} if len(specs) == 1 else {"inputs": specs}
    loaded = sk.loads(json.dumps(program.step_document(at, program.draw.chance(0.6)) | operands))
    return loaded, [program.inputs[read][1] for read in reads]


def plan(draw):
    """Any one op, with any layout on each side."""
    program = Program(draw, operations.STEPS, 1)
    check_run(draw, *single_plan(program), program.values[-1:])


def bad_index(draw):
    """One index out of range must be an error, whatever the layouts."""
    is_total = draw.chance(0.25)
    shape = draw.filled_shape(max_rank=1 if is_total else 6)
    maker = operations.scatter_reduce if is_total else operations.indexing
    while True:
        program = Program(draw, [maker], 1, shape, operations.TOTALS if is_total else None)
        index = program.values[1].copy()
        if index.size and index.dtype.kind == "i":
            break
    ((chosen, _),) = program.steps.values()
    (loaded, raws), extent = single_plan(program), shape[chosen.params.get("axis", 0)]
    limits = np.iinfo(index.dtype)
    bad = draw.choice([extent, -extent - 1, limits.min, limits.max])
    index.flat[draw.randrange(index.size)] = bad
    raws[1], index = stored(draw, loaded.input_specs[1], index)
    if bad in index:  # A zero stride may have overwritten it.
        check_failure(draw, loaded, raws, "index")


def unmet(draw):
    """A `require` whose condition is false must be an error, whatever it is fused with."""
    program = Program(draw, [operations.require], 1, draw.filled_shape())
    makers = [operations.conversion, operations.transpose, operations.reshape, operations.pad]
    for _ in range(draw.randint(0, 2)):
        program.add_step(len(program.values) - 1, makers)
    program.outputs = [len(program.values) - 1]
    (x, _), (_, condition) = program.storage, program.specs
    false, _ = stored(draw, condition, np.array(False))
    check_failure(draw, program.traced(), [x, false], "invalid_buffer")


def pipeline(draw):
    """Steps from JSON, fused, against the same steps run one by one."""
    program = Program(draw, operations.STEPS, draw.randint(2, 5))
    steps = [
        program.step_document(at, draw.chance(0.3))
        | {"reads": [f"t{read}" for read in reads], "writes": f"t{at}"}
        for at, (_, reads) in program.steps.items()
    ]
    inputs = {f"t{at}": document(spec) for at, (spec, _) in program.inputs.items()}
    outputs = [f"t{at}" for at in program.outputs]
    text = json.dumps({"op": "pipeline", "inputs": inputs, "steps": steps, "outputs": outputs})
    check_outputs(program, sk.loads(text))


def graph(draw):
    """A traced function, planned for any input layouts."""
    program = Program(draw, [*operations.TRACED, operations.nms], draw.randint(2, 7))
    check_outputs(program, program.traced())


def results(draw):
    """Several folds of one tensor, which may share a pass, and their uses, all as results."""
    shape = draw.filled_shape()
    program = Program(draw, [operations.elementwise, *operations.STEPS], draw.randint(0, 1), shape)
    source, first = len(program.values) - 1, len(program.values)
    if program.values[source].ndim and program.values[source].size:
        axis = draw.axis(program.values[source].ndim)
        fold = partial(operations.reduction, axis=axis)
        for _ in range(draw.randint(2, 4)):
            program.add_step(source, [fold] * 9 + [operations.conversion])
    for _ in range(draw.randint(1, 3)):
        earlier = draw.randrange(min(first, len(program.values) - 1), len(program.values))
        program.add_step(earlier, [operations.elementwise] * 20 + operations.TRACED)
    program.outputs = [at for at in program.steps if draw.chance(0.7)] or list(program.steps)
    check_outputs(program, program.traced())


def vmap(draw):
    """A traced function over a batch, against a Python loop of unfused steps."""
    check_batch(draw, Program(draw, operations.TRACED, draw.randint(1, 4), draw.shape(max_rank=4)))


def check_batch(draw, program):
    size, rng = draw.choice([1, 2, 3]), draw.numpy()
    arrays = [program.values[at] for at in program.inputs]
    in_axes = [
        draw.axis(x.ndim + 1) if x is arrays[0] or draw.chance(0.6) else None for x in arrays
    ]
    out_axis = draw.choice([0, -1])
    draw.describe(f"batch of {size}, in_axes {in_axes}, out_axes {out_axis}")

    def item(x, axis):
        # Shuffling gives each item other values and keeps indices in range.
        return x if axis is None else x.ravel()[rng.permutation(x.size)].reshape(x.shape)

    items = [list(map(item, arrays, in_axes)) for _ in range(size)]
    looped = [program.run(*each, step=operations.Operation.evaluate) for each in items]
    mapped = sk.vmap(program.run, tuple(in_axes), out_axis)
    batches = [
        xs[0] if axis is None else np.stack(xs, axis) for xs, axis in zip(zip(*items), in_axes)
    ]
    if draw.cpu:
        plan = sk.jit(mapped).plan(*batches)
        raws = list(map(to_storage, plan.input_specs, batches))
        check_run(draw, plan, raws, [np.stack(each, out_axis) for each in zip(*looped)])
        return
    for side, function in zip(draw.permutation(SIDES), (mapped, sk.jit(mapped))):
        results = function(*(guarded(batch, side) for batch in batches))
        for result, expected in zip(results, zip(*looped), strict=True):
            assert_same_bits(result, np.stack(expected, out_axis))


def selection(draw):
    """The rows that a mask keeps of a traced value, and more steps on those."""
    while True:
        shape = draw.shape(max_rank=3)
        if draw.chance(0.7):  # Enough rows for whole blocks.
            shape = (draw.randint(32, 90), *(min(extent, 20) for extent in shape[:2]))
        program = Program(draw, operations.TRACED, draw.randint(1, 4), shape)
        if program.values[-1].ndim:
            break
    rows = Selection(draw, program)
    for _ in range(draw.randint(0, 5)):
        rows.try_a_step(operations.TRACED)
    rows.check()


def numpy(draw):
    """NumPy's own functions and assignments among other steps, for any layouts or for some rows."""
    makers = numpy_functions.MAKERS * 8 + operations.TRACED
    while True:
        shape = draw.filled_shape(max_rank=4)
        program = Program(draw, makers, draw.randint(1, 4), shape)
        if program.values[-1].ndim:
            break
    if draw.chance(0.6):
        check_outputs(program, program.traced())
        return
    rows = Selection(draw, program)
    for _ in range(draw.randint(1, 4)):
        rows.try_a_step(makers)
    rows.check()


def scatter(draw):
    """Assignments and totals by index, in a tensor that outgrows the first two caches."""
    shape = draw.choices([3, 8, 19, 40, 130], k=draw.choice([2, 3, 3, 3]))
    shape[draw.randrange(len(shape))] *= max(draw.randint(200_000, 2_000_000) // prod(shape), 1)
    program = Program(draw, numpy_functions.SCATTERS, 1, tuple(shape), operations.NUMBERS)
    check_outputs(program, program.traced())


def routine(draw):
    """Sorting, top-k, NMS and totals by index, of a vector or of the part that a mask keeps."""
    shape = (draw.randint(1, draw.choice([20, 70, 300, 5000])),)
    if draw.chance(0.4):
        program = Program(draw, operations.ROUTINES, 1, shape, operations.NUMBERS)
        check_outputs(program, program.traced())
        return
    program = Program(draw, [operations.require], 1, shape, operations.NUMBERS)
    rows = Selection(draw, program)
    for _ in range(draw.randint(1, 3)):
        if rows.expected.ndim:
            rows.try_a_step([*operations.ROUTINES, operations.require])
    rows.check()


def channels(draw):
    """Few channels, taken apart and put together, for any layouts or for some rows."""
    shape, makers = narrow_data.pixels_shape(draw), narrow_data.PIXEL_STEPS
    program = Program(draw, makers, draw.randint(1, 3), shape, ["uint8", "int16", "float32"])
    if draw.chance(0.75) or not program.values[-1].ndim:
        check_stored(draw, program)
        return
    rows = Selection(draw, program)
    rows.try_a_step(makers)
    rows.check()


def product(draw):
    """Products of bytes whose factors are strided, indexed or computed, alone or in a batch."""
    shape = draw.choices([1, 3, 7, 8, 9, 16, 18, 35, 67, 130], k=draw.randint(1, 2))
    shape = (*draw.choice([(), (), (2,)]), *shape)
    program = Program(draw, narrow_data.PRODUCT_STEPS, draw.randint(1, 3), shape, narrow_data.BYTES)
    (check_batch if draw.chance(0.3) else check_stored)(draw, program)


def many_axes(draw):
    """Five or six axes that no layout merges, so that some loops lie outside a kernel's own."""
    outer = [draw.choice([8, 9, 18]), *draw.choices([2, 2, 3], k=draw.randint(3, 4))]
    shape = (*draw.permutation(outer), draw.choice([3, 18, 35, 130, 300]))
    draw.with_gaps = True
    makers = operations.TRACED + [operations.indexing] * 12
    check_stored(draw, Program(draw, makers, draw.randint(1, 2), shape))


def large_fold(draw):
    """Folds and narrow products of a tensor beyond the second cache, with moves around them."""
    shape = draw.choices([4, 9, 19, 35, 64, 130], k=draw.choice([2, 3, 3]))
    shape[0] *= max(draw.randint(50_000, 600_000) // prod(shape), 1)
    moves = [operations.transpose, operations.crop, operations.concat, operations.indexing]
    program = Program(draw, moves, draw.choice([0, 0, 1]), tuple(shape), ["float32", "uint8"])
    for makers in [operations.reduction, narrow_data.narrow_product], moves:
        program.outputs = [program.add_step(len(program.values) - 1, [*makers, operations.require])]
    check_outputs(program, program.traced())


def check_stored(draw, program):
    """The last value of a traced program, stored in any layout."""
    program.outputs, expected = program.outputs[-1:], program.values[-1]
    check_run(draw, in_any_layout(draw, program.traced()), program.storage, [expected])


def in_any_layout(draw, traced):
    (result,) = traced.output_specs
    target = draw.spec(result.shape, result.dtype, writable=True)
    draw.describe(json.dumps(document(target)))
    store = sk.ops.cast.Plan(input=result, output=target)
    steps = [*traced.steps, sk.Step(store, reads=list(traced.outputs), writes="stored")]
    return sk.Pipeline(inputs=traced.inputs, steps=steps, outputs=["stored"])


def camera(draw):
    """A frame of any format, fitted or cropped, and quantized into any layout."""
    rng = draw.numpy()
    fields, buffer = drawing.frame(
        rng, draw.choice(list(images.PIXEL_BYTES)), draw.choice([40, 400])
    )
    rgb, size = images.to_rgb(buffer, **fields), drawing.sizes(rng)[1]
    if draw.chance(0.2):
        boxes = drawing.boxes(rng, draw.randint(1, 4), *rgb.shape[:2])
        draw.describe(f"{fields}, boxes {boxes.tolist()} to {size}")
        sized, pixels = (
            partial(sk.crop_resize, boxes=boxes, size=size),
            images.crop_resize(rgb, boxes, size),
        )
    else:
        mode = draw.choice(["stretch", "letterbox", "letterbox_top_left", "crop"])
        # A sliver that had to cover the target would be enormous.
        mode = "stretch" if max(rgb.shape[:2]) > 8 * min(rgb.shape[:2]) else mode
        fill = draw.choice([114, (1, 2, 3)])
        fit = sk.Fit(rgb.shape[:2], size, mode, draw.choice(images.METHODS), fill)
        draw.describe(f"{fields}, {fit}")
        sized, pixels = (
            fit.image,
            images.placed(images.resize(rgb, fit.size, fit.method), size, fit.offset, fill),
        )
    codes = sk.jit(lambda x: (sized(sk.to_rgb(x, sk.Frame(**fields))) ^ 128).astype("int8"))
    whole = in_any_layout(draw, codes.plan(sk.TensorSpec.of(buffer)))
    check_run(draw, sk.loads(whole.to_json()), [buffer], [(pixels ^ 128).view(np.int8)])


KINDS = {
    kind.__name__: kind
    for kind in (
        conversion,
        packed,
        plan,
        bad_index,
        unmet,
        pipeline,
        graph,
        results,
        vmap,
        selection,
        numpy,
        scatter,
        routine,
        camera,
        decoder,
        channels,
        product,
        many_axes,
        large_fold,
    )
}
