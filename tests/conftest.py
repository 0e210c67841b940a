import os
from pathlib import Path

import pytest
lazy import torch

# httpcore passes this timeout to epoll, which raises OverflowError above 2**31 milliseconds.
os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(os.environ.get("HF_HUB_ETAG_TIMEOUT", 10)), 3600))
os.environ.setdefault("OMP_NUM_THREADS", "1")  # test processes run in parallel, on tiny models

MIRROR_DIRECTORY = Path(os.environ.get("SEQBENCH_DATA") or Path(__file__).parents[2] / "shared" / "data")


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")


@pytest.fixture(autouse=True, scope="session")
def _isolate_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SEQBENCH_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def mirror(monkeypatch):
    """The local mirror of the public datasets. Skips the test if there is none."""
    if not (MIRROR_DIRECTORY / "manifest.tsv").exists():
        pytest.skip("needs a data mirror: set SEQBENCH_DATA")
    monkeypatch.setenv("SEQBENCH_DATA", str(MIRROR_DIRECTORY.resolve()))
    return MIRROR_DIRECTORY
