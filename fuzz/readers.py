"""Coverage-guided fuzzing of `sk.loads` and `sk.load_mpk`, with atheris.

Only KernelError may come out, and whatever loads must also explain itself and round-trip.
Other arguments go to libFuzzer; the path of a saved crash replays it.
"""

import argparse
import contextlib
import copy
import json
import random
import sys
import tempfile
import warnings
from pathlib import Path

FIXTURES = Path(__file__).parents[1] / "tests" / "fixtures" / "v1"
AWKWARD = [
    *(0, 1, -1, 2, 3, 7, 16, 17, 255, 65_537, 2**31, -(2**31), 2**40, 2**63, 2**64, 10**400),
    *(0.5, -0.0, 1e-50, 1e39, 1e308, True, False, None, [], {}, [[]], [0], [1] * 7),
    *("", "nan", "inf", "1", "int4", "bool", "float64", "bfloat16", "\0", "\ud800", "[/bold]"),
]


def json_samples():
    return [path.read_bytes() for path in sorted(FIXTURES.glob("*.json"))]


def manifest_samples():
    from tests.importers.mpk_builder import detector

    return [json.dumps(detector(batch).data).encode() for batch in (1, 3)]


def check_loaded(runnable):
    import sima_kernels as sk

    assert runnable.explain()
    assert sk.loads(runnable.to_json()) == runnable


def read_json(data):
    """Return whether the data was accepted."""
    import sima_kernels as sk

    try:
        runnable = sk.loads(data)
    except sk.KernelError:
        return False
    check_loaded(runnable)
    return True


def read_manifest(data):
    import sima_kernels as sk

    with tempfile.NamedTemporaryFile(suffix="_mpk.json") as file, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*order of its channel tiles")
        Path(file.name).write_bytes(data)
        try:
            pack = sk.load_mpk(file.name, unpacked=len(data) % 2 == 1, partial=True)
        except sk.KernelError:
            return False
    for runnable in (*pack.stages, *pack.heads.values()):
        check_loaded(runnable)
    return True


READERS = {"json": (read_json, json_samples), "manifest": (read_manifest, manifest_samples)}


def slots(node):
    """Every (container, key) in a JSON document."""
    if isinstance(node, dict | list):
        for key in list(node) if isinstance(node, dict) else range(len(node)):
            yield node, key
            yield from slots(node[key])


def mutate(data, donor, rng):
    """Edit the document and keep its syntax, which random bytes would rarely get past.

    Parts of `donor`, another document, bring keys and values that this one lacks.
    """
    root, parts = [json.loads(data)], list(slots([json.loads(donor)]))
    for _ in range(rng.choice([1, 1, 2, 3])):
        parent, key = rng.choice(list(slots(root)))
        value, edit = parent[key], rng.randrange(7)
        if edit == 0 and parent is not root:
            del parent[key]
        elif edit == 1 and isinstance(parent, list):
            parent.insert(key, copy.deepcopy(value))
        elif edit in (2, 5):
            namesakes = [part for part in parts if part[1] == key and edit == 2]
            source, name = rng.choice(namesakes or parts)
            named = isinstance(parent, dict) and isinstance(name, str)
            parent[name if named else key] = copy.deepcopy(source[name])
        elif edit in (3, 4) and isinstance(value, int):
            parent[key] = rng.choice([value + 1, value - 1, value * 2, -value, value << 20])
        else:
            parent[key] = copy.deepcopy(rng.choice(AWKWARD))
    return json.dumps(root[0]).encode()


def main():
    import atheris

    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reader", choices=READERS)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--minutes", type=float, default=1)
    options, rest = parser.parse_known_args()
    read, samples = READERS[options.reader]

    def mutator(data, max_size, seed):
        rng = random.Random(seed)
        if rng.random() < 0.85:
            with contextlib.suppress(ValueError, RecursionError):
                return mutate(data, rng.choice(originals), rng)[:max_size]
        return atheris.Mutate(data, max_size)

    # libFuzzer exits without unwinding, so the corpus has a lasting home, where it also grows.
    corpus = Path("build", "fuzz", options.reader)
    corpus.mkdir(parents=True, exist_ok=True)
    # The product is first imported here, lazily loaded parts included, so that it is instrumented.
    with atheris.instrument_imports(include=["sima_kernels"]):
        originals = samples()
        for number, sample in enumerate(originals):
            assert read(sample)
            (corpus / f"sample{number}").write_bytes(sample)
    flags = [
        f"-seed={options.seed}",
        f"-max_total_time={max(round(60 * options.minutes), 1)}",
        f"-artifact_prefix={corpus}-",
        "-max_len=65536",
        "-timeout=10",
        "-print_final_stats=1",
    ]
    replaying = any(not argument.startswith("-") for argument in rest)
    arguments = [sys.argv[0], *flags, *rest, *([] if replaying else [str(corpus)])]
    atheris.Setup(arguments, read, custom_mutator=mutator)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
