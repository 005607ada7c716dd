"""Checking whether a design's tested term is confounded with denoising, head motion or repetition time."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import linalg, stats

from nilearn_glag._utils.sampling import select_spaced_indices
from nilearn_glag.core.cohort import Cohort, ScanRecord, Subject, compute_mean_fd
from nilearn_glag.core.findings import Finding, format_list
from nilearn_glag.exceptions import CohortError
from nilearn_glag.qc.denoising_steps import tabulate_denoising_steps

MEAN_FD = "mean_fd"  # The name of head motion in designs and participants tables.
CONFOUNDING_LEVEL = 0.05  # Uncorrected, as in a paper's table of group characteristics.
MIN_FD_DIFFERENCE_MM = 0.01
MIN_TR_DIFFERENCE_SECONDS = 0.02
ROUNDING_TOLERANCE = 1e-9  # Of a sum of squares, relative to the total.
# Across the range of the tested term. In three cohorts, global signal regression gave ratios of 69 or more.
MIN_SIGNAL_RATIO, SIGNAL_LEVEL = 4, 0.001
DIFFERENCE_ORDER = 4  # Temporal differences of this order pass only frequencies near the Nyquist frequency.
MAX_SIGNAL_REGIONS = 100
SIGNAL_PROPERTIES = {"global signal": "global signal regression", "high-frequency power": "a low-pass filter"}


@dataclass(frozen=True)
class Design:
    """The tested and nuisance columns, each of shape (rows, columns), and the subject of each row."""

    tested: np.ndarray
    nuisance: np.ndarray
    subjects: np.ndarray

    def measure_association(self, values: Sequence[float] | np.ndarray) -> tuple[float, float]:
        """Return the range of ``values`` that the tested columns explain beyond the nuisance, and its p-value."""
        table = pd.DataFrame(np.column_stack([values, self.tested, self.nuisance]), self.subjects).dropna()
        tested_columns = slice(1, 1 + self.tested.shape[1])
        by_subject = table.groupby(level=0)
        is_within = (by_subject.nunique().iloc[:, tested_columns] > 1).any(axis=None)
        data = (table - by_subject.transform("mean") if is_within else by_subject.mean() - table.mean()).to_numpy()
        if len(data) < 3 or table[0].nunique() < 2:
            return 0.0, 1.0
        intercept = np.ones((len(data), 1))
        nuisance = np.hstack([intercept, data[:, tested_columns.stop :]])
        basis = linalg.orth(nuisance / np.abs(nuisance).max(axis=0).clip(min=np.finfo(float).tiny))
        variables = data[:, : tested_columns.stop]
        residuals = variables - basis @ (basis.T @ variables)
        residuals[:, (residuals**2).sum(axis=0) <= ROUNDING_TOLERANCE * (variables**2).sum(axis=0)] = 0
        slopes, _, rank, _ = np.linalg.lstsq(residuals[:, 1:], residuals[:, 0])
        dof = len(data) - basis.shape[1] - rank - (by_subject.ngroups - 1 if is_within else 0)
        if not (rank and dof > 0 and residuals[:, 0].any()):
            return 0.0, 1.0
        explained = np.sum((residuals[:, 1:] @ slopes) ** 2) / np.sum(residuals[:, 0] ** 2)
        return float(np.ptp(data[:, tested_columns] @ slopes)), float(stats.beta.sf(explained, rank / 2, dof / 2))


def check_confounding[S: Subject](cohort: Cohort[S], tested: pd.DataFrame, nuisance: pd.DataFrame) -> list[Finding]:
    """Raise if denoising differs with the ``tested`` columns beyond ``nuisance``, and warn of other confounding.

    Both tables are numeric, and indexed by subject name or by subject name and session.
    """
    by_name = {subject.name: subject for subject in cohort.subjects}
    subjects = tested.index.get_level_values(0)
    rows = [
        [by_name[name].scans[index] for index in _get_scan_indices(by_name[name], key)]
        for name, key in zip(subjects, tested.index, strict=True)
    ]
    design = Design(tested.to_numpy(float), nuisance.to_numpy(float), subjects.to_numpy())
    term = format_list(tested.columns)
    _check_denoising(rows, design, term)
    is_motion_modeled = MEAN_FD in {str(name).casefold() for name in [*tested, *nuisance]}
    mean_fds = np.array([compute_mean_fd(row) for row in rows])
    if np.isnan(mean_fds).all() and subjects.is_unique:
        mean_fds = np.array([by_name[name].mean_fd_mm for name in subjects], float)
    findings = [] if is_motion_modeled else _check_motion(mean_fds, design, term)
    return findings + (_check_repetition_time(rows, design, term) or _check_signals(rows, design, term))


def _get_scan_indices(subject: Subject, key: str | tuple[str, str]) -> list[int]:
    sessions = [key[1]] if isinstance(key, tuple) else subject.sessions
    return [index for session in sessions for index in subject.sessions[session]]


def _check_denoising(rows: Sequence[Sequence[ScanRecord]], design: Design, term: str) -> None:
    table = tabulate_denoising_steps([scan.denoising for row in rows for scan in row])
    fractions = table.groupby(np.repeat(np.arange(len(rows)), list(map(len, rows)))).mean()
    if steps := [step for step in table if design.measure_association(fractions[step])[1] < CONFOUNDING_LEVEL]:
        raise CohortError(
            f"The denoising differs with {term}, in: {format_list(steps)}. That alone changes the connectome, so the "
            "test would be invalid. Denoise all scans with one strategy.",
            code="confounded_denoising",
            steps=steps,
        )


def _check_motion(mean_fds: np.ndarray, design: Design, term: str) -> list[Finding]:
    if np.isnan(mean_fds).all():
        text = f"Head motion is unknown, so its relation to {term} was not checked. Add the covariate {MEAN_FD}."
        return [Finding(text, code="motion.not_checked", severity="unchecked")]
    difference, p_value = design.measure_association(mean_fds)
    if p_value >= CONFOUNDING_LEVEL or difference < MIN_FD_DIFFERENCE_MM:
        return []
    text = (
        f"Mean framewise displacement differs with {term}, by {difference:.2f} mm (p = {p_value:.1g}), and the model "
        f"does not adjust for it. Head motion may explain the results; add the covariate {MEAN_FD}."
    )
    return [Finding(text, True, "motion.confounded", values={"difference_mm": difference, "p_value": p_value})]


def _check_repetition_time(rows: Sequence[Sequence[ScanRecord]], design: Design, term: str) -> list[Finding]:
    difference, p_value = design.measure_association(
        [np.mean([scan.header.t_r or np.nan for scan in row]) for row in rows]
    )
    if p_value >= CONFOUNDING_LEVEL or difference < MIN_TR_DIFFERENCE_SECONDS:
        return []
    text = (
        f"The repetition time differs with {term}, by {difference:.2f} s (p = {p_value:.1g}). The acquisition may "
        "explain the results; add the site or protocol as a covariate."
    )
    values = {"difference_seconds": difference, "p_value": p_value}
    return [Finding(text, True, "acquisition.repetition_times_differ", values=values)]


def _check_signals(rows: Sequence[Sequence[ScanRecord]], design: Design, term: str) -> list[Finding]:
    """Look for denoising that no metadata record. A real effect cannot be excluded, so this is only a QC warning."""
    logarithms = np.log([np.mean([_measure_signal_properties(scan) for scan in row], axis=0) for row in rows])
    findings = []
    for (name, cause), values in zip(SIGNAL_PROPERTIES.items(), logarithms.T, strict=True):
        difference, p_value = design.measure_association(values)
        if p_value < SIGNAL_LEVEL and (ratio := float(np.exp(difference))) > MIN_SIGNAL_RATIO:
            text = (
                f"The {name} differs with {term} by a factor of {ratio:.0f}, as it does if only some scans had {cause}"
                ". Check that all scans were denoised in the same way."
            )
            findings.append(Finding(text, True, "denoising.signals_differ", values={"property": name, "ratio": ratio}))
    return findings


def _measure_signal_properties(record: ScanRecord) -> np.ndarray:
    """Return the variance of the regions' mean, and that of their temporal differences, after z-scoring."""
    scan = record.load()
    zscores = scan.zscores[:, scan.present]
    columns = select_spaced_indices(zscores.shape[1], MAX_SIGNAL_REGIONS)
    volumes = np.flatnonzero(scan.kept)
    is_contiguous = volumes[DIFFERENCE_ORDER:] - volumes[:-DIFFERENCE_ORDER] == DIFFERENCE_ORDER
    differences = np.diff(zscores[:, columns], DIFFERENCE_ORDER, axis=0)[is_contiguous]
    variances = [zscores.mean(axis=1).var(), differences.var() if differences.size else np.nan]
    return np.maximum(variances, ROUNDING_TOLERANCE)
