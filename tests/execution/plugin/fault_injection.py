"""Faults that a test injects by creating a file in $FAULT_DIRECTORY. Each fires once, in any process."""

import os
import sys
import time
from pathlib import Path


def consume_fault(name):
    path = Path(os.environ.get("FAULT_DIRECTORY", "no-faults"), name)
    if not path.exists():
        return False
    path.unlink()
    return True


def block_process():
    """Publish this process id for the test to kill, and block."""
    fault_directory = Path(os.environ["FAULT_DIRECTORY"])
    (fault_directory / "pid").write_text(str(os.getpid()), encoding="utf-8")
    (fault_directory / "pid").replace(fault_directory / "stalled")
    time.sleep(300)


def _stall_half_written(event, arguments):
    if event == "os.rename" and str(arguments[0]).endswith("-partial") and consume_fault(Path(arguments[1]).name):
        os.truncate(arguments[0], 100)
        block_process()


if "tests.execution.conftest" not in sys.modules:  # an audit hook cannot be removed, so pytest itself gets none
    sys.addaudithook(_stall_half_written)
