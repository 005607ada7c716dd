"""Fitting NKI-Rockland subjects. Nothing is requested for a subject before its job starts or is prefetched."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from pathlib import Path

import pandas as pd

from nilearn_glag.core.findings import Finding
from nilearn_glag.core.settings import Settings
from nilearn_glag.datasets.download import ProgressCallback, download_file, remove_partial_downloads
from nilearn_glag.datasets.nki import (
    CREDIT,
    DATASET_FIELDS,
    NKIRun,
    Participant,
    SubjectSelection,
    retry_with_fresh_links,
)
from nilearn_glag.derivatives.files import SUMMARY, read_summary
from nilearn_glag.derivatives.status import JobResult, SkipReason, read_unfinished_jobs, record_job_result
from nilearn_glag.exceptions import InputError
from nilearn_glag.io.sources import Source
from nilearn_glag.io.surfaces import is_surface
from nilearn_glag.workflows.bids import build_subject_job
from nilearn_glag.workflows.jobs import Job, ignore_progress
from nilearn_glag.workflows.parcellations import resolve_parcellation
from nilearn_glag.workflows.provenance import add_dataset_fields, add_participants, describe_demographics
from nilearn_glag.workflows.scheduling import get_error_code, run_cohort, write_dataset_description
from nilearn_glag.workflows.settings import resolve_settings

FAILED_QC_CODE = "dataset.failed_publisher_qc"


def requires_cifti(settings: Settings) -> bool:
    """Return whether the atlas is a surface file, which needs the CIFTI runs instead of the volumes."""
    return isinstance(settings.atlas, str | Path) and is_surface(Path(settings.atlas).expanduser())


def run_nki(
    selection: SubjectSelection,
    output_directory: Path,
    settings: Settings,
    keep_images: bool = False,
    n_jobs: int = 1,
    scheduler: str | None = None,
    progress: ProgressCallback = ignore_progress,
) -> list[JobResult]:
    """Fit the requested number of candidates. A subject is downloaded only if its signals are not cached."""
    pending = list(selection.candidates.items())
    settings = resolve_settings(settings)
    # The atlas is fetched once, before any job.
    resolve_parcellation(settings, [Source(run.get_path("bold")) for run in pending[0][1]])
    write_dataset_description(output_directory)
    add_dataset_fields(output_directory, DATASET_FIELDS)
    results = []
    remaining_count = selection.n_requested
    while remaining_count and pending:
        batch, pending = pending[:remaining_count], pending[remaining_count:]
        jobs = [
            _build_job(subject, selection.participants[subject], output_directory, settings, keep_images)
            for subject, _ in batch
        ]
        batch_results = run_cohort(jobs, n_jobs, scheduler, progress)
        remaining_count = sum(result.skip_reason is SkipReason.NOT_IN_RELEASE for result in batch_results)
        for (_, runs), result in zip(batch, batch_results, strict=True):
            results.append(_finalize_downloads(result, runs, keep_images, progress))
    fitted = {
        subject: participant
        for subject, participant in selection.participants.items()
        if any(output_directory.glob(f"sub-{subject}/func/*_{SUMMARY}"))
    }
    if fitted:
        add_participants(output_directory, _tabulate_demographics(fitted))
    next_candidate = pending[0][0] if pending else None
    return results + _record_qc_exclusions(selection, next_candidate, output_directory, settings)


def _record_qc_exclusions(
    selection: SubjectSelection, next_candidate: str | None, output_directory: Path, settings: Settings
) -> list[JobResult]:
    """Skip the rejected subjects who rank before ``next_candidate``, or whose stored fit lacks the QC warning.

    A fit that has the warning is of a subject whom the user named, and stays in the group.
    """
    ranked_before = set(takewhile(lambda subject: subject != next_candidate, selection.participants))
    results = []
    for subject in selection.rejected:
        participant = selection.participants[subject]
        job = _build_job(subject, participant, output_directory, settings, keep_images=False)
        summary_path = job.directory / f"{job.prefix}{SUMMARY}"
        if summary_path.is_file():
            findings = read_summary(summary_path).get("findings", [])
            is_excluded = all(finding["code"] != FAILED_QC_CODE for finding in findings)
        else:
            is_excluded = subject in ranked_before
        if is_excluded:
            results.append(JobResult(job.name, "skipped", participant.qc_message, SkipReason.FAILED_PUBLISHER_QC))
            record_job_result(output_directory, results[-1])
    return results


def has_group(output_directory: Path) -> bool:
    """Return whether several subjects have been finished, by this run or by earlier ones."""
    fitted = {path.name.removesuffix(f"_{SUMMARY}") for path in output_directory.glob(f"sub-*/func/sub-*_{SUMMARY}")}
    return len(fitted - read_unfinished_jobs(output_directory).keys()) > 1


def _build_job(
    subject: str, participant: Participant, output_directory: Path, settings: Settings, keep_images: bool
) -> Job:
    values = {"failures": list(participant.qc_failures)}
    qc_warning = Finding(participant.qc_message, code=FAILED_QC_CODE, severity="warning", values=values)
    return replace(
        build_subject_job(output_directory, {"sub": subject, "task": "rest", "acq": "645"}, (), settings),
        resolve=partial(_fetch_sources, participant.runs, keep_images),
        retry=partial(retry_with_fresh_links, participant.runs),
        notes=(qc_warning,) if participant.qc_failures else (),
        provenance=(CREDIT, describe_demographics(_tabulate_demographics({subject: participant}))),
    )


def _tabulate_demographics(participants: Mapping[str, Participant]) -> pd.DataFrame:
    rows = {f"sub-{subject}": (record.age, record.sex) for subject, record in sorted(participants.items())}
    return pd.DataFrame(rows.values(), list(rows), ["age", "sex"]).astype({"age": float})


def _fetch_sources(runs: Sequence[NKIRun], keep_images: bool) -> tuple[Source, ...]:
    """Find both runs' files, and download all but the images. Every file that was kept is checked for changes."""
    sources = []
    for run, remotes in [(run, run.resolve_remote_files()) for run in runs]:
        image = remotes["bold"]
        if not run.get_path("bold").exists():
            del remotes["bold"]
        paths = {kind: download_file(remote, run.get_path(kind), overwrite=False) for kind, remote in remotes.items()}
        sources.append(
            Source(
                run.get_path("bold"), paths["confounds"], paths.get("mask"), image, keep_images, expects_confounds=True
            )
        )
    return tuple(sources)


def _download_image(run: NKIRun, progress: ProgressCallback) -> None:
    download_file(run.resolve_remote_files()["bold"], run.get_path("bold"), progress, overwrite=False)


def _finalize_downloads(
    result: JobResult, runs: Sequence[NKIRun], keep_images: bool, progress: ProgressCallback
) -> JobResult:
    """Apply ``keep_images`` to a finished subject, whose job may not have needed the images."""
    if not result.finished:
        return result
    try:
        for run in runs:
            if keep_images and not run.get_path("bold").exists():
                retry_with_fresh_links([run], partial(_download_image, run, progress))
            remove_partial_downloads(run.get_path("bold"))
    except (InputError, OSError) as error:
        reason = f"The subject was fitted, but its images could not be kept. {error}"
        return replace(result, status="failed", reason=reason, error_code=get_error_code(error))
    return result
