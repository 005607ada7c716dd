"""The status of each job. A failed or skipped job leaves a record for the group level."""

import os
import re
from collections.abc import Iterable
from dataclasses import asdict, dataclass, replace
from enum import StrEnum, auto
from pathlib import Path
from typing import Literal

from nilearn_glag._utils.files import write_atomically
from nilearn_glag.derivatives.files import FORMAT_VERSION, StoredSummary, to_json
from nilearn_glag.io.bids import read_json

LOGS = "logs"
STATUS = "_status.json"
# The directories of an absolute path, on POSIX or Windows, but not those of a URL or of a pattern.
DIRECTORY_PATTERN = re.compile(r"(?<![\w:/.*])(?:[A-Za-z]:)?[/\\](?:[^\s/\\]+[/\\])+")


class SkipReason(StrEnum):
    """Why a subject was skipped."""

    NO_MATCHING_RUN = auto()
    NOT_IN_RELEASE = auto()
    FAILED_PUBLISHER_QC = auto()


@dataclass(frozen=True)
class JobResult:
    """The status of one job, such as "sub-01_task-rest", or of a subject that had none, such as "sub-01"."""

    name: str
    status: Literal["fitted", "up to date", "skipped", "failed"]
    reason: str = ""
    skip_reason: SkipReason | None = None
    error_code: str | None = None

    @property
    def finished(self) -> bool:
        """Whether the stored results are those of the latest run."""
        return self.status in ("fitted", "up to date")


def record_job_result(out: Path, job_result: JobResult, inputs: Iterable[Path] = ()) -> None:
    """Write the record of a failed or skipped job, or delete that of a finished one."""
    if job_result.finished:
        subject = job_result.name.split("_")[0]
        for name in {job_result.name, subject}:
            (out / LOGS / f"{name}{STATUS}").unlink(missing_ok=True)
    else:
        shareable = replace(job_result, reason=strip_directories(job_result.reason, inputs))
        content = {"format_version": FORMAT_VERSION} | asdict(shareable)
        write_atomically(out / LOGS / f"{job_result.name}{STATUS}", to_json(content))


def read_unfinished_jobs(out: Path) -> dict[str, JobResult]:
    """Return failed and skipped jobs by name. Stored results of the same name are superseded, and must not be used."""
    job_results = {}
    for path in sorted((out / LOGS).glob(f"sub-*{STATUS}")):
        record: StoredSummary = read_json(path)
        skip_reason = SkipReason(record["skip_reason"]) if record.get("skip_reason") else None
        job_results[record["name"]] = JobResult(
            record["name"], record["status"], record["reason"], skip_reason, record.get("error_code")
        )
    return job_results


def strip_directories(message: str, paths: Iterable[Path] = ()) -> str:
    """Remove directories from a message, since outputs are shared and paths can identify people."""
    for directory in sorted({str(path.parent) for path in paths if path.parent.name}, key=len, reverse=True):
        message = message.replace(directory + os.sep, "")
    return DIRECTORY_PATTERN.sub("", message)
