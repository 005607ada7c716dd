"""The table of checks that opens a subject's report."""

from collections.abc import Sequence

from nilearn_glag.core.findings import Finding, Severity, format_series
from nilearn_glag.core.results import Results
from nilearn_glag.qc.volume_artifacts import MIN_REGIONS
from nilearn_glag.reporting.page import Check

# The name of each check that always has a row, and what it looks for.
CHECKS = {
    "labels": ("Region labels", "mislabeled regions and swapped hemispheres"),
    "registration": ("Registration", "images that are displaced from the atlas"),
    "identity": ("Subject identity", "scans of different subjects"),
    "motion": ("Head motion", "head motion"),
    "volumes": ("Volumes", "blank volumes, concatenated runs, and spikes that distort the connectome"),
    "denoising": ("Denoising", "missing or inconsistent confound regression"),
    "regions": ("Region coverage", "regions without a signal or a match"),
    "duplicates": ("Duplicate data", "regions or scans with the same signal"),
    "solver": ("Solver", "a failure to converge"),
}
OTHER_NAMES = {"runs": "Excluded runs", "template": "Cohort template", "acquisition": "Acquisition"}
STATUS_PRIORITY: tuple[Severity, ...] = ("warning", "unchecked", "passed", "info")


def list_checks(results: Results) -> list[Check]:
    """Return a row for each check, warnings first. Formats 1 and 2 did not record which checks ran, so get none."""
    if any(finding.code == "note.legacy" for finding in results.findings):
        return []
    defaults = _get_default_outcomes(results)
    rows = []
    for key in [*CHECKS, *OTHER_NAMES]:
        findings = [finding for finding in results.findings if finding.check == key]
        if not findings and key in OTHER_NAMES:
            continue
        name, purpose = CHECKS[key] if key in CHECKS else (OTHER_NAMES[key], "")
        status, text = defaults.get(key, ("unchecked", "This check was not run."))
        rows.append(Check(key, name, _get_status(findings) if findings else status, purpose, findings, text))
    return sorted(rows, key=lambda row: row.status != "warning")


def _get_status(findings: Sequence[Finding]) -> Severity:
    return min((finding.severity for finding in findings), key=STATUS_PRIORITY.index)


def _get_default_outcomes(results: Results) -> dict[str, tuple[Severity, str]]:
    """Return the status and the text of each check that has no finding when it detects nothing."""
    summary, scans = results.summary, results.summary["scans"]
    outcomes: dict[str, tuple[Severity, str]] = {
        "registration": ("unchecked", "This check needs volume images."),
        "motion": ("unchecked", "Motion estimates are not available for every scan."),
        "denoising": ("unchecked", "How the signals were denoised is not recorded for every scan."),
        "regions": ("passed", "Every region has a signal in every scan."),
        "duplicates": ("passed", "No duplicate was detected."),
    }
    if sum(scan["in_shared_network"] for scan in scans) < 2:
        outcomes["identity"] = "unchecked", "This check needs two pooled scans."
    if summary["convergence"]["converged"]:
        outcomes["solver"] = "passed", "The solver converged."
    is_screened = summary["estimator"] == "PermutedGraphicalLasso"  # CollaborativeGraphicalLasso censors nothing.
    if is_screened and all(scan["regions_with_signal"] >= MIN_REGIONS for scan in scans):
        outcomes["volumes"] = "passed", "No artifact was detected."
    # These are measured or recorded, but no criterion judges them.
    if all("mean_fd_mm" in scan for scan in scans):
        means = format_series(f"{scan['mean_fd_mm']:.2f}" for scan in scans)
        outcomes["motion"] = "info", f"The mean framewise displacement is {means} mm."
    if all(scan["confounds"] or scan.get("denoising", {}).get("strategy") for scan in scans):
        outcomes["denoising"] = "info", "Confounds were regressed out of every scan; see Methods."
    return outcomes
