"""Shared fixtures for the tests of compatibility with seqbench 0.1.0.

These tests stand for a user's program, so they use documented names only and must pass unedited on every later
version. They assert no message's wording and no newly trained score, and accept added names, columns and flags.
tests/fixtures/format-1/generate.py wrote their data with 0.1.0.
"""

import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner

from seqbench.cli import main

FIXTURE_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "format-1"


@pytest.fixture(autouse=True)
def _isolate_environment(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SEQBENCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


@pytest.fixture(scope="session")
def plugin_directory(tmp_path_factory):
    """A copy of the stored plugins, without the suffix .txt."""
    directory = shutil.copytree(FIXTURE_DIRECTORY / "plugins", tmp_path_factory.mktemp("compatibility") / "plugins")
    for path in list(directory.rglob("*.txt")):
        path.rename(path.with_suffix(""))
    return directory


@pytest.fixture
def run_command():
    """A function that runs a seqbench command in this process, asserts its exit code and returns its stdout."""

    def run(*arguments, stdin=None, exit_code=0):
        result = CliRunner().invoke(main, list(map(str, arguments)), input=stdin, catch_exceptions=False)
        assert result.exit_code == exit_code, result.output
        return result.stdout

    return run
