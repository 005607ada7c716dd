"""Progress bars and errors."""

import re
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING

import typer
from rich.console import Console
from rich.progress import (
    BarColumn,
    Progress,
    ProgressColumn,
    Task,
    TaskID,
    TaskProgressColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
    TransferSpeedColumn,
)
from rich.table import Column
from rich.text import Text

from nilearn_glag.exceptions import InputError

if TYPE_CHECKING:
    from nilearn_glag.derivatives.status import JobResult

BAR_WIDTH = 14  # In characters. At 80 columns, this leaves room for a file's subject and session.


class _StepColumn(ProgressColumn):
    """The step's name, truncated to the width that the other columns leave."""

    def render(self, task: Task) -> Text:
        return Text(task.description, no_wrap=True, overflow="ellipsis")


class _TimingColumn(ProgressColumn):
    """The speed and remaining time of a transfer, or the elapsed time of any other step."""

    def render(self, task: Task) -> Text:
        if task.fields["is_transfer"]:
            return Text(" ").join([TransferSpeedColumn().render(task), TimeRemainingColumn().render(task)])
        return TimeElapsedColumn().render(task)


def create_progress_bars(console: Console) -> Progress:
    """Return progress bars that fit the width of ``console``. Each task needs the field ``is_transfer``."""
    return Progress(
        _StepColumn(Column(ratio=1, no_wrap=True)),
        BarColumn(BAR_WIDTH),
        TaskProgressColumn(),
        _TimingColumn(Column(no_wrap=True)),
        console=console,
        expand=True,
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    )


def print_message(text: object, error: bool = False) -> None:
    """Print ``text`` verbatim, except for terminal control characters, which a file name could contain."""
    typer.echo(re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "?", str(text)), err=error)


def print_job_results(results: Sequence[JobResult], output_directory: Path) -> None:
    """Print each job's status, and the count of each status."""
    for result in results:
        print_message(f"{result.name}: {result.status}. {result.reason}".rstrip(), error=result.status == "failed")
    if results:
        counts = Counter(result.status for result in results)
        count_text = ", ".join(f"{count} {status}" for status, count in counts.items())
        print_message(f"{count_text}. Reports: {output_directory / 'sub-*/func/*_report.html'}")


def print_group_results(reports: Sequence[Path]) -> None:
    """Print the path of each report, after the verdict of a comparison or a model."""
    from nilearn_glag.derivatives.files import SUMMARY, read_summary

    for path in reports:
        verdict = [] if path.parent.name == "group" else read_summary(path.with_name(SUMMARY))["verdict"]
        print_message("\n".join([*verdict, f"Group report: {path}"]))


@contextmanager
def open_console() -> Iterator[Callable[[str, float, float | None], None]]:
    """Yield a progress callback, and convert an InputError or OSError into one message and exit code 1."""
    bars = create_progress_bars(Console(stderr=True))
    tasks: dict[str, TaskID] = {}
    lock = threading.Lock()

    def report_progress(step: str, done: float, total: float | None) -> None:
        from nilearn_glag.datasets.download import TransferStep

        with lock:
            if step not in tasks:
                # Starting at ``done`` keeps the bytes of a resumed download out of the speed.
                is_transfer = isinstance(step, TransferStep)
                tasks[step] = bars.add_task(step, total=total, completed=int(done), is_transfer=is_transfer)
            bars.update(tasks[step], completed=done, total=total)
            if done == total:
                bars.remove_task(tasks.pop(step))

    def show_warning(message: object, *args: object, **kwargs: object) -> None:
        print_message(f"Warning: {message}", error=True)

    try:
        with bars if sys.stderr.isatty() else nullcontext(), warnings.catch_warnings():
            warnings.showwarning = show_warning
            yield report_progress
    except (InputError, OSError) as error:
        print_message(f"Error: {error}", error=True)
        raise typer.Exit(1) from None
    except MemoryError:
        print_message("Error: out of memory. Use fewer regions or nodes, or a lower --n-jobs.", error=True)
        raise typer.Exit(1) from None
