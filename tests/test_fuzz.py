"""A short, fixed run of each fuzzer."""

import random

import pytest

from fuzz import differential, readers
from fuzz.cases import KINDS

pytestmark = pytest.mark.slow


@pytest.mark.parametrize("number", range(4))
@pytest.mark.parametrize("kind", KINDS)
def test_differential(kind, number):
    differential.run_case(f"{kind}:{number}", print)


@pytest.mark.parametrize("reader", readers.READERS)
def test_readers_accept_or_refuse_edited_documents(reader):
    read, samples = readers.READERS[reader]
    rng, originals = random.Random(0), samples()
    accepted = {read(readers.mutate(*rng.choices(originals, k=2), rng)) for _ in range(400)}
    assert accepted == {True, False}


@pytest.mark.parametrize("reader", readers.READERS)
def test_readers_refuse_truncated_documents(reader):
    read, samples = readers.READERS[reader]
    whole = samples()[0].strip()
    assert not any(read(whole[:length]) for length in range(0, len(whole), 37))
