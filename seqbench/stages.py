"""Progress lines for the stages before training: reading, tokenizing and planning."""

import logging
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import dataclass
from threading import Event, Thread

logger = logging.getLogger(__name__)

FIRST_LOG_SECONDS = 3.0
LOG_INTERVAL_SECONDS = 10.0


@dataclass(eq=False)
class Stage:
    description: str
    """May be changed while the stage runs, to show how far it is."""


_active_stages: list[Stage] = []


@contextmanager
def log_stage(description: str) -> Iterator[Stage]:
    """Log `description` periodically while the block runs. A short block logs nothing. Stages may nest."""
    stage, has_ended, start_time = Stage(description), Event(), time.monotonic()

    def log_periodically() -> None:
        timeout = FIRST_LOG_SECONDS
        while not has_ended.wait(timeout):
            timeout = LOG_INTERVAL_SECONDS
            if stages := _active_stages[:]:
                logger.info("%s (%.0f s)", stages[-1].description, time.monotonic() - start_time)

    if not _active_stages:  # the outermost stage's thread logs the innermost description
        Thread(target=log_periodically, daemon=True).start()
    _active_stages.append(stage)
    try:
        yield stage
    finally:
        _active_stages.remove(stage)
        has_ended.set()


def call_interruptibly[Result](function: Callable[[], Result]) -> Result:
    """Return `function()`, a long native call that releases the GIL. Ctrl-C raises at once, and abandons the call."""
    future: Future[Result] = Future()

    def run_function() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    Thread(target=run_function, daemon=True).start()  # an executor's thread would delay the exit
    while not future.done():
        wait([future], timeout=0.2)  # on Windows, a signal does not interrupt an unlimited wait
    return future.result()
