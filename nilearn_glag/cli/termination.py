"""Removal of scratch files on SIGTERM, which a scheduler sends at a job's time limit."""

import multiprocessing
import os
import signal
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FrameType

from nilearn_glag._utils.files import SCRATCH_LOG_VARIABLE, remove_tracked_scratch

WORKER_EXIT_TIMEOUT_SECONDS = 5
SIGNAL_EXIT_CODE_OFFSET = 128  # The shell's convention.


@contextmanager
def clean_up_on_sigterm() -> Iterator[None]:
    """On SIGTERM, kill the worker processes, remove their scratch paths and those of this process, and exit.

    The handler raises no exception: unwinding would wait for running threads, and would not reach the workers.
    """
    descriptor, log_name = tempfile.mkstemp(prefix="nilearn-glag-", suffix=".jsonl")
    os.close(descriptor)
    log_path = Path(log_name)

    def handle_sigterm(signal_number: int, frame: FrameType | None) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        try:
            workers = multiprocessing.active_children()
            for worker in workers:
                worker.terminate()  # Workers have no handler, so they exit immediately.
            for worker in workers:
                worker.join(WORKER_EXIT_TIMEOUT_SECONDS)
            remove_tracked_scratch(log_path)
            log_path.unlink()
        finally:
            os._exit(SIGNAL_EXIT_CODE_OFFSET + signal_number)

    os.environ[SCRATCH_LOG_VARIABLE] = log_name
    previous_handler = signal.signal(signal.SIGTERM, handle_sigterm)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous_handler)
        del os.environ[SCRATCH_LOG_VARIABLE]
        with suppress(FileNotFoundError):
            remove_tracked_scratch(log_path)  # After Ctrl-C, an abandoned thread may still hold a download.
            log_path.unlink()
