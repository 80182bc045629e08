import subprocess
import sys
from pathlib import Path

DEMO = Path(__file__).parents[2] / "examples" / "demo.py"


def test_the_demo_agrees_with_numpy(tmp_path):
    result = subprocess.run([sys.executable, DEMO], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.count("same bits as NumPy") == 3
    assert "scores_2  float32 (1, 20, 20, 80)" in result.stdout
