import subprocess
import sys
from pathlib import Path

GALLERY = Path(__file__).parents[2] / "benchmarks" / "gallery.py"


def test_the_gallery_draws_its_pictures_and_prints_its_tables(tmp_path):
    command = [sys.executable, GALLERY, "--quick", "--folder", tmp_path, "example", "table_6_2"]
    printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert "| 0.3 | 0.369 |" in printed
    assert 10_000 < (tmp_path / "example.png").stat().st_size < 100_000
