"""Run the main job with an installed copy, in a scratch folder outside the checkout."""

import subprocess
import sysconfig
from pathlib import Path

import numpy as np

import sima_kernels as sk
from sima_kernels.ops import dequant

checkout = Path(__file__).resolve().parents[1]
package = Path(sk.__file__).resolve().parent
assert not package.is_relative_to(checkout), f"{package} is the checkout, not an install"
assert (package / "py.typed").is_file()

schemas = list((checkout / "schemas").glob("*.json"))
assert schemas
for schema in schemas:
    assert (package / "schemas" / schema.name).read_bytes() == schema.read_bytes(), schema.name

raw = np.random.default_rng(0).integers(-128, 128, (20, 20, 32), np.int8)
expected = (raw[..., :24].astype(np.float32) - np.float32(75)) * np.float32(0.0946)
layout = sk.Strided(strides_bytes=raw.strides)
plan = dequant.Plan(
    input=sk.TensorSpec(shape=expected.shape, dtype="int8", layout=layout),
    params=dequant.Params(scale=0.0946, zero_point=75),
)
np.testing.assert_array_equal(plan.run(raw.tobytes()), expected)

Path("spec.json").write_text(plan.to_json())
raw.tofile("dump.bin")
command = Path(sysconfig.get_path("scripts"), "sima-kernels")
subprocess.run([command, "run", "spec.json", "dump.bin", "-o", "out.npy"], check=True)
np.testing.assert_array_equal(np.load("out.npy"), expected)
print(f"The library and the command work, with {len(schemas)} schemas.")
