"""Finding each subject's runs in the derivatives of fMRIPrep, XCP-D, giga_connectome, HALFpipe and C-PAC."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from urllib.parse import quote

from nilearn_glag.core.settings import Settings
from nilearn_glag.datasets.download import ProgressCallback
from nilearn_glag.derivatives.files import SUMMARY
from nilearn_glag.derivatives.status import JobResult, SkipReason, record_job_result
from nilearn_glag.derivatives.subject_writer import SOURCE_DATASET
from nilearn_glag.exceptions import CohortError, FileFormatError, ParameterError
from nilearn_glag.io.bids import RUN_ENTITIES, get_run_entities, match_bids_pattern, parse_entities, read_json
from nilearn_glag.io.files import require_file
from nilearn_glag.io.images import is_image
from nilearn_glag.io.prior_denoising import has_denoised_name
from nilearn_glag.io.sources import Source
from nilearn_glag.io.surfaces import is_redundant_right_hemisphere
from nilearn_glag.maskers.parcellation import Parcellation
from nilearn_glag.maskers.spaces import MNI, get_space_family, parse_space
from nilearn_glag.maskers.surfaces import SurfaceExtractor
from nilearn_glag.workflows.jobs import Job, find_source
from nilearn_glag.workflows.parcellations import get_atlas_label, is_own_atlas, resolve_parcellation
from nilearn_glag.workflows.provenance import add_dataset_fields
from nilearn_glag.workflows.scheduling import run_cohort, write_dataset_description
from nilearn_glag.workflows.settings import resolve_settings

TIME_SERIES = ("*_seg-*_timeseries.tsv", "*_atlas-*_timeseries.tsv", "*_atlas-*_timeseries.1D")
DENOISED_VOLUMES = ("*_desc-denoised_bold.nii*", "*_setting-*_bold.nii*")  # XCP-D's and HALFpipe's.
SECONDARY_DESCRIPTIONS = ("denoisedSmoothed", "interpolated")  # XCP-D's other versions of a denoised run.
JOB_ENTITIES = ("sub", "task", "acq", "seg", "atlas")  # Runs that differ in one of these are fitted separately.
PREFERRED_SPACES = ("MNI152NLin6Asym", "MNI152NLin2009cAsym")
SHORT_KEYS = {
    "subject": "sub",
    "session": "ses",
    "acquisition": "acq",
    "ceagent": "ce",
    "reconstruction": "rec",
    "direction": "dir",
    "resolution": "res",
    "density": "den",
    "segmentation": "seg",
}
PLAIN_KEYS = ("task", "run", "echo", "space", "desc", "atlas", "stat", "part", "cohort", "hash")
IGNORED_KEYS = ("datatype", "suffix", "extension")  # The atlas decides which files are runs.
type Filters = dict[str, list[str | None]]


@dataclass(frozen=True)
class BidsQuery:
    """Which runs to use."""

    participants: Sequence[str] = ()
    sessions: Sequence[str] = ()
    task: str | None = None
    space: str | None = None
    filter_file: Path | None = None


def build_subject_job(
    output_directory: Path, labels: dict[str, str], sources: Sequence[Source], settings: Settings
) -> Job:
    """Return the job that writes BIDS derivatives for the given entities, of which "sub" is the first."""
    name = _format_job_name(labels)
    output_directory = output_directory.absolute()  # Workers may have another working directory.
    return Job(
        name, tuple(sources), settings, output_directory / f"sub-{labels['sub']}" / "func", f"{name}_", output_directory
    )


def find_jobs(
    root: Path, output_directory: Path, query: BidsQuery, settings: Settings
) -> tuple[list[Job], list[JobResult]]:
    """Return a job for each subject, task, acquisition and atlas, and the results of those that cannot be run."""
    if not root.is_dir() or root.resolve() == output_directory.resolve():
        raise ParameterError(
            f"{root} must be an existing directory of derivatives, and not the output directory.", parameter="bids_dir"
        )
    present = [directory.name.removeprefix("sub-") for directory in sorted(root.glob("sub-*")) if directory.is_dir()]
    subjects = dict.fromkeys(label.removeprefix("sub-") for label in query.participants or present)
    candidates = {subject: _list_candidates(root, subject) for subject in subjects if subject in present}
    all_candidates = [path for paths in candidates.values() for path in paths]
    filters = _build_filters(query, all_candidates)
    atlas_filter, parcellation = _select_atlas(settings, _match_patterns(all_candidates, TIME_SERIES))
    filters |= atlas_filter
    prefers_images = settings.atlas is not None and not atlas_filter
    runs_by_job: list[tuple[dict[str, str], list[Source]]] = []
    results = []
    for subject in subjects:
        if subject not in present:
            results.append(
                JobResult(f"sub-{subject}", "failed", f"{root} has no such subject.", error_code="unknown_subject")
            )
            continue
        groups = _group_runs(_find_runs(candidates[subject], filters, parcellation, prefers_images))
        if not groups:
            names = _find_earlier_jobs(output_directory / f"sub-{subject}", filters) or [f"sub-{subject}"]
            results += [
                JobResult(name, "skipped", "No run matches the query.", SkipReason.NO_MATCHING_RUN) for name in names
            ]
        for labels, files in groups:
            if len({_get_acquisition_key(path) for path in files}) < len(files):
                results.append(
                    JobResult(
                        _format_job_name(labels), "failed", _describe_ambiguity(files), error_code="ambiguous_runs"
                    )
                )
            else:
                files.sort(key=lambda path: _get_run_sort_key(path, filters.get("ses", [])))
                runs_by_job.append((labels, [_find_bids_source(path) for path in files]))
    if not runs_by_job and not query.participants and not any(result.status == "failed" for result in results):
        raise CohortError(
            f"{root} has no matching runs (*_desc-preproc_bold.nii.gz from fMRIPrep, or *_timeseries.tsv from "
            "XCP-D). Check the directory, --task, --space and the filters. Surface runs need --atlas on their surface.",
            code="no_matching_runs",
        )
    settings = resolve_settings(settings)
    resolve_parcellation(settings, runs_by_job[0][1] if runs_by_job else ())  # Fetched once, before any job.
    return [build_subject_job(output_directory, labels, sources, settings) for labels, sources in runs_by_job], results


def run_participants(
    root: Path,
    output_directory: Path,
    query: BidsQuery,
    settings: Settings,
    n_jobs: int,
    scheduler: str | None,
    progress: ProgressCallback,
) -> list[JobResult]:
    """Fit every subject that the query finds, and record those that failed or were skipped."""
    jobs, results = find_jobs(root, output_directory, query, settings)
    write_dataset_description(output_directory)
    link = quote(Path(os.path.relpath(root.resolve(), output_directory.resolve())).as_posix())
    add_dataset_fields(output_directory, {"DatasetLinks": {SOURCE_DATASET: link}})
    for result in results:
        if (root / result.name.split("_")[0]).is_dir():  # A mistyped label is no subject of the study.
            record_job_result(output_directory, result)
    return results + run_cohort(jobs, n_jobs, scheduler, progress)


def _format_job_name(labels: dict[str, str]) -> str:
    return "_".join(f"{key}-{value}" for key, value in labels.items())


def _find_bids_source(path: Path) -> Source:
    source = find_source(path)
    return replace(source, expects_confounds=source.is_image and not has_denoised_name(path))


def _describe_ambiguity(files: list[Path]) -> str:
    listing = "".join(f"\n  {path.name}" for path in files)
    return f"A run exists in several versions. Choose with --space or --bids-filter-file. The candidates:{listing}"


def _find_earlier_jobs(directory: Path, filters: Filters) -> list[str]:
    """Return the names of a subject's stored fits that this query would have replaced."""
    job_filters = {key: allowed for key, allowed in filters.items() if key in JOB_ENTITIES}
    summaries = [path for path in sorted(directory.glob(f"func/sub-*_{SUMMARY}")) if _is_selected(path, job_filters)]
    return [path.name.removesuffix(f"_{SUMMARY}") for path in _select_default_task(summaries, filters)]


def _build_filters(query: BidsQuery, candidates: list[Path]) -> Filters:
    """Return the allowed values of each entity; None allows its absence, and "*" any value."""
    content = read_json(require_file(query.filter_file)) if query.filter_file else {}
    entities = content.get("bold", {}) if any(isinstance(value, dict) for value in content.values()) else content
    if not isinstance(entities, dict):
        raise FileFormatError(
            f'In {query.filter_file}, "bold" must hold entities, as in {{"bold": {{"run": 1}}}}.',
            code="invalid_bids_filter",
        )
    filters: Filters = {}
    for key, values in entities.items():
        if key in IGNORED_KEYS:
            continue
        if key not in (*SHORT_KEYS, *SHORT_KEYS.values(), *PLAIN_KEYS) and not any(
            key in parse_entities(path) for path in candidates
        ):
            raise FileFormatError(
                f"{query.filter_file} filters on {key!r}, which is an entity of no file. Correct it.",
                code="invalid_bids_filter",
            )
        allowed = values if isinstance(values, list) else [values]
        filters[SHORT_KEYS.get(key, key)] = [None if value is None else str(value) for value in allowed]
    for key, labels in (("ses", query.sessions), ("task", [query.task]), ("space", [query.space])):
        if any(labels):
            filters[key] = [label.removeprefix(f"{key}-") for label in labels if label]
    return filters


def is_allowed(allowed: list[str | None], value: str | None) -> bool:
    """Return whether an entity's value is among those allowed. Numbers are compared by value."""
    if value is None:
        return None in allowed
    return any(
        option in ("*", value) or (option and option.isdigit() and value.isdigit() and int(option) == int(value))
        for option in allowed
    )


def _is_selected(path: Path, filters: Filters) -> bool:
    return all(is_allowed(allowed, parse_entities(path).get(key)) for key, allowed in filters.items())


def _list_candidates(root: Path, subject: str) -> list[Path]:
    """Return a subject's functional files. HALFpipe keeps them in a directory for each task."""
    directory = root.absolute() / f"sub-{subject}"
    paths = [*directory.glob("**/func/*"), *directory.glob("**/func/task-*/*")]
    return sorted(path for path in paths if "sub" in parse_entities(path))


def _match_patterns(paths: list[Path], patterns: Iterable[str]) -> list[Path]:
    return sorted({path for pattern in patterns for path in paths if match_bids_pattern(path, pattern)})


def _select_atlas(settings: Settings, series: list[Path]) -> tuple[Filters, Parcellation]:
    """Return the filter for the time series that ``settings.atlas`` names, if any, and the parcellation."""
    for path in series:
        if is_own_atlas(settings.atlas, path):
            key = "seg" if "seg" in parse_entities(path) else "atlas"
            return {key: [get_atlas_label(path)]}, resolve_parcellation(settings, [Source(path)])
    try:
        return {}, resolve_parcellation(settings, ())
    except ParameterError as error:
        if labels := sorted({str(get_atlas_label(path)) for path in series}):
            error.args = (f"{error} The time series in this data set have the atlases {', '.join(labels)}.",)
        raise


def _find_runs(
    candidates: list[Path], filters: Filters, parcellation: Parcellation, prefers_images: bool
) -> list[Path]:
    """Return the matching time series or, failing that, the images that suit the atlas; by default resting state.

    With ``prefers_images``, for an atlas that none of the time series have, denoised images come first.
    """

    def select_files(patterns: Iterable[str]) -> list[Path]:
        files = _match_patterns(candidates, patterns)
        originals = _drop_concatenations(files)  # fMRIPrep concatenates nothing, so each of its images is a run.
        return [
            path
            for path in files
            if _is_selected(path, filters) and (path in originals or (is_image(path) and not has_denoised_name(path)))
        ]

    images = select_files(f"*{suffix}" for suffix in parcellation.run_patterns)
    if not images and not isinstance(parcellation.extractor, SurfaceExtractor):
        images = select_files(DENOISED_VOLUMES)
    if "desc" not in filters:
        images = [path for path in images if parse_entities(path).get("desc") not in SECONDARY_DESCRIPTIONS]
    files = select_files(TIME_SERIES)
    if not files or (prefers_images and any(map(has_denoised_name, images))):
        images = [path for path in images if not is_redundant_right_hemisphere(path, images)]
        files = _select_best_space(images, parcellation)
    return _select_default_task(files, filters)


def _select_best_space(images: list[Path], parcellation: Parcellation) -> list[Path]:
    """Keep each run in the space that suits the atlas best. One that is only in a wrong space is refused later."""
    expected_family = get_space_family(parcellation.run_space) or MNI

    def rank_space(path: Path) -> tuple[bool, bool, int]:
        space = parse_space(path)
        preference = PREFERRED_SPACES.index(space) if space in PREFERRED_SPACES else len(PREFERRED_SPACES)
        return space is None or space != parcellation.run_space, get_space_family(space) != expected_family, preference

    best = {}
    for path in sorted(images, key=rank_space, reverse=True):
        best[_get_acquisition_key(path)] = rank_space(path)
    return [path for path in images if rank_space(path) == best[_get_acquisition_key(path)]]


def _select_default_task(files: list[Path], filters: Filters) -> list[Path]:
    rest = [path for path in files if parse_entities(path).get("task", "").lower().startswith("rest")]
    return rest if rest and "task" not in filters else files


def _drop_concatenations(files: list[Path]) -> list[Path]:
    """Drop XCP-D's concatenation of runs that also exist. It has their entities, without "run" and "dir"."""
    names = [parse_entities(path) for path in files]
    concatenated = [
        {key: value for key, value in name.items() if key not in dropped}
        for dropped in ({"run"}, {"run", "dir"})
        for name in names
        if not dropped.isdisjoint(name)
    ]
    return [path for path, name in zip(files, names, strict=True) if name not in concatenated]


def _group_runs(files: list[Path]) -> list[tuple[dict[str, str], list[Path]]]:
    groups = defaultdict(list)
    for path in files:
        labels = parse_entities(path)
        labels["acq"] = labels.get("acq", "").split("VARIANT")[0]  # CuBIDS marks minor protocol deviations so.
        groups[tuple((key, labels[key]) for key in JOB_ENTITIES if labels.get(key))].append(path)
    return [(dict(labels), paths) for labels, paths in groups.items()]


def _get_acquisition_key(path: Path) -> frozenset[tuple[str, str]]:
    """Return what identifies an acquisition. Another reconstruction of it holds the same volumes."""
    return frozenset((key, value) for key, value in get_run_entities(path).items() if key != "rec")


def _get_run_sort_key(path: Path, sessions: list[str | None]) -> tuple[int, bool, list[list[str | int]]]:
    """Sort by the sessions in the requested order; otherwise by name, with numbers by value and a retest last."""
    labels = parse_entities(path)
    session = labels.get("ses")
    session_index = next((index for index, option in enumerate(sessions) if is_allowed([option], session)), 0)
    is_retest = (session or "").lower() in ("retest", "post")
    return session_index, is_retest, [_get_natural_sort_key(labels.get(key, "")) for key in RUN_ENTITIES]


def _get_natural_sort_key(label: str) -> list[str | int]:
    """Split a label into text and numbers, which alternate, so that "v2" sorts before "v10"."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", label)]
