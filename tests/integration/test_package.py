"""The built wheel, used from outside the checkout."""

import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
INSTALLED_PATHS = {"seqbench": "seqbench", "plugins": "seqbench/plugins", "recipes": "seqbench/recipes"}


@pytest.mark.slow
def test_wheel_contains_every_source_file_and_runs(tmp_path):
    source, site_packages = tmp_path / "source", tmp_path / "site-packages"
    for directory in INSTALLED_PATHS:
        shutil.copytree(ROOT / directory, source / directory, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "build", "--wheel", "--no-isolation"], cwd=source, check=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(site_packages)

    for directory, installed_path in INSTALLED_PATHS.items():
        for path in (source / directory).rglob("*"):
            expected_path = site_packages / installed_path / path.relative_to(source / directory)
            assert expected_path.exists(), f"{path} is not in the wheel"

    script = (
        "import seqbench, seqbench.cli; print(seqbench.__file__); "
        "seqbench.cli.main('run quick --engines lstm --tasks copy --steps 3 --debug'.split())"
    )
    environment = os.environ | {"PYTHONPATH": str(site_packages)}
    result = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment, text=True, capture_output=True, check=True
    )
    assert result.stdout.startswith(str(site_packages))
    progress = re.compile(r"quick: .*|\[1/1\] .*|lstm on copy.*|.* \(\d+ s\)")  # a slow stage logs its seconds
    assert [line for line in result.stderr.splitlines() if not progress.fullmatch(line)] == []
    assert (tmp_path / "results/quick/report.html").is_file()
