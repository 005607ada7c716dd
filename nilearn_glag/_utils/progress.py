"""The progress messages of calls that take ``verbose``."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from operator import length_hint

MIN_INTERVAL_SECONDS = 2.0  # Between the messages of one loop.


def report_step(message: str, verbose: int) -> None:
    """Write ``message`` to the standard error stream if ``verbose``."""
    if verbose:
        print(f"[nilearn_glag] {message}", file=sys.stderr, flush=True)


def add_step_messages(
    progress: Callable[[str, float, float | None], None] | None, verbose: int
) -> Callable[[str, float, float | None], None]:
    """Return a callback that calls ``progress`` and, if ``verbose``, reports each step and periodically its amount."""
    report_times: dict[str, float] = {}

    def report_progress(step: str, done: float, total: float | None) -> None:
        if progress:
            progress(step, done, total)
        if step not in report_times or done == total or time.monotonic() - report_times[step] >= MIN_INTERVAL_SECONDS:
            report_times[step] = time.monotonic()
            report_step(f"{step}: {done / total:.0%}" if total else step, verbose)

    return report_progress


def track_progress[T](items: Iterable[T], step: str, verbose: int, total: int | None = None) -> Iterator[T]:
    """Yield ``items`` and, if ``verbose``, report the number completed: at the start, periodically, and at the end."""
    total = total or length_hint(items)
    suffix = f"/{total}" if total else ""
    report_step(f"{step}: 0{suffix}", verbose)
    count, start_time = 0, time.monotonic()
    report_time = start_time
    for count, item in enumerate(items, 1):
        yield item
        if count != total and time.monotonic() - report_time >= MIN_INTERVAL_SECONDS:
            report_time = time.monotonic()
            report_step(f"{step}: {count}{suffix} ({report_time - start_time:.0f} s)", verbose)
    report_step(f"{step}: {count}{suffix} ({time.monotonic() - start_time:.0f} s)", verbose)
