"""Device, precision, threads and memory. They follow from the hardware and the budget, never from a timing."""

import platform
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import loky
import psutil
lazy import torch

from seqbench.errors import InputError, format_unknown_name
from seqbench.options import TrainingOptions

DEVICES = ("auto", "cpu", "cuda", "mps")
BYTES_PER_PARAMETER = 28
"""The weights, their bf16 and best copies, the gradients, and Adam's two moments."""
_MIN_BF16_PARAMETERS = 100_000
"""Below this, the cost of a step is the number of operations and not their size."""
_PARAMETERS_PER_THREAD = 1_000_000
"""Concurrent runs use cores better than threads do, until the matrix products are large."""


def resolve_device(device: str) -> str:
    """Return the device type to use. "auto" never selects mps, which is slower than the CPU at these model sizes."""
    if device not in DEVICES:
        raise InputError(f"`device`: {format_unknown_name('device', device, DEVICES)}")
    if device == "auto":
        return "cuda" if torch.cuda.is_available() else "cpu"
    if device != "cpu" and not getattr(torch, device).is_available():
        raise InputError(f"`device={device}`: torch finds no such device. Use `device=cpu`.")
    return device


def resolve_hardware_options(training: TrainingOptions, parameter_count: int, device: str) -> TrainingOptions:
    """Fill in the `precision` and `threads` that `training` leaves unset, for a model of `parameter_count`."""
    precision = "bf16" if parameter_count >= _MIN_BF16_PARAMETERS and has_native_bf16(device) else "fp32"
    threads = min(get_cpu_count(), 8, max(1, parameter_count // _PARAMETERS_PER_THREAD)) if device == "cpu" else 1
    return training.model_copy(
        update={"precision": training.precision or precision, "threads": training.threads or threads}
    )


def configure_torch(training: TrainingOptions) -> None:
    """Apply the thread count of `training` to this process, and disable TF32.

    By default, cuDNN's LSTM and convolutions use TF32 and matrix products do not, so fp32 would differ between engines.
    """
    torch.set_num_threads(training.threads or 1)
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False


def has_native_bf16(device: str) -> bool:
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))


@cache
def get_cpu_count() -> int:
    """Return the number of cores within this process's CPU affinity and its container's quota."""
    return loky.cpu_count()


def get_total_memory(cgroup_root: Path = Path("/sys/fs/cgroup"), cgroup_file: Path = Path("/proc/self/cgroup")) -> int:
    """Return the machine's memory in bytes, or the lowest limit of this process's container or Slurm job."""
    groups = [Path()]
    with suppress(OSError):
        for line in cgroup_file.read_text(encoding="utf-8").splitlines():
            group = Path(line.split(":", 2)[2].lstrip("/"))
            groups += [group, *group.parents]
    limits = [psutil.virtual_memory().total]
    for group in groups:
        for path in (cgroup_root / group / "memory.max", cgroup_root / "memory" / group / "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # absent, or "max"
                limits.append(int(path.read_text(encoding="utf-8")))
    return min(limits)


@cache
def get_environment(device: str) -> dict[str, str]:
    """Return the hardware and the library versions that a run records."""
    environment = {
        "processor": str(torch.cpu.get_capabilities().get("cpu_name") or platform.machine()),
        "cores": str(get_cpu_count()),
        "system": platform.system(),
        "python": platform.python_version(),
    }
    if device == "cuda":
        environment["gpu"] = torch.cuda.get_device_name()
    for library in ("seqbench", "torch", "lightning", "numpy", "sentencepiece"):
        with suppress(PackageNotFoundError):
            environment[library] = version(library)
    return environment
