"""One virtual environment per peer, which isolates its dependencies from seqbench's."""

import os
import subprocess
import sys
from pathlib import Path

PEER_PYTHON = os.environ.get("PEER_PYTHON", "python3.14")
"""Eole does not install on Python 3.15."""
TORCH_REQUIREMENT = "torch==2.13.0"

# Each inner list is one `pip install`.
PIP_ARGUMENTS = {
    "ctranslate2": [["ctranslate2>=4.9,<5", "safetensors"]],
    "eole": [[TORCH_REQUIREMENT], [TORCH_REQUIREMENT, "eole==0.6.4", "aiohttp"]],
    "yoyodyne": [
        [TORCH_REQUIREMENT],
        # Yoyodyne's requirements without torchvision and torchaudio: it imports neither, and they would replace torch.
        [
            TORCH_REQUIREMENT,
            "jsonargparse[signatures]>=4.40,<5",
            "lightning>=2.6.6,<3",
            "maxwell",
            "omegaconf",
            "rich",
            "wandb<1",
        ],
        ["--no-deps", "yoyodyne==0.5.27"],
    ],
}


def prepare_environment(peer: str, root: Path) -> Path:
    """Return the Python executable of the environment `root/peer`, installing it first if it is missing or stale."""
    directory = root / peer
    python = directory / ("Scripts/python.exe" if sys.platform == "win32" else "bin/python")
    stamp_path, expected_stamp = directory / "installed.txt", repr(PIP_ARGUMENTS[peer])
    if not stamp_path.exists() or stamp_path.read_text(encoding="utf-8") != expected_stamp:
        print(f"Installing {peer} in {directory}", file=sys.stderr)
        subprocess.run([PEER_PYTHON, "-m", "venv", directory], check=True)
        for arguments in PIP_ARGUMENTS[peer]:
            subprocess.run([python, "-m", "pip", "install", "--quiet", *arguments], check=True)
        stamp_path.write_text(expected_stamp, encoding="utf-8")
    return python
