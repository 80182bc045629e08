"""Messages stay short, whatever the size of the bad input."""

import pickle

import numpy as np
import pytest

import sima_kernels as sk

HUGE = "x" * 10**6


def test_a_long_message_keeps_its_cause_and_its_fix():
    error = sk.KernelError("invalid_spec", HUGE, f"the cause is {HUGE}; this is the fix")
    assert len(error.field) <= 2000 and len(error.message) <= 2000
    assert error.message.startswith("the cause is") and error.message.endswith("this is the fix")
    assert len(repr(error)) < 4100
    assert str(pickle.loads(pickle.dumps(error))) == str(error)


@pytest.mark.parametrize(
    "call",
    [
        lambda: sk.load(HUGE),
        lambda: sk.load_mpk(HUGE + ".tar.gz"),
        lambda: sk.load_mpk({"plugins": [HUGE]}),
        lambda: sk.from_litert({}, side=HUGE),
        lambda: sk.scan(np.zeros(3), HUGE),
        lambda: sk.loads(f'{{"op": "cast", "{HUGE}": 1}}'),
    ],
)
def test_huge_input_gives_a_short_message(call):
    with pytest.raises(sk.KernelError) as caught:
        call()
    assert len(str(caught.value)) < 4100
