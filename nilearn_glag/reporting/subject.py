"""The report on one subject."""

import numpy as np
import pandas as pd

from nilearn_glag import plotting
from nilearn_glag.core.results import Results
from nilearn_glag.plotting.canvas import use_offscreen_figures
from nilearn_glag.plotting.carpet import MAX_ZSCORE, draw_carpets
from nilearn_glag.plotting.connectomes import SHARED_LABEL, build_connectomes, get_regions_table
from nilearn_glag.plotting.matrices import resolve_region_order
from nilearn_glag.reporting.alignment import add_region_names, build_alignment_parts
from nilearn_glag.reporting.checks import list_checks
from nilearn_glag.reporting.connectomes import build_connectome_sections, group_by_cluster
from nilearn_glag.reporting.page import MAX_EXPANDED_ROWS, Part, Report, Section, Table, render_figure, render_report
from nilearn_glag.reporting.registration import build_registration_parts
from nilearn_glag.reporting.session_comparison import build_comparison_section
from nilearn_glag.reporting.sessions import build_session_sections

SCAN_COLUMNS = {
    "session": "session",
    "run": "run",
    "repetition_time": "TR (s)",
    "volumes": "retained volumes",
    "volumes_removed": "censored",
    "minutes": "retained minutes",
    "effective_volumes": "effective volumes",
    "mean_fd_mm": "mean FD (mm)",
    "max_fd_mm": "max FD (mm)",
    "confounds": "confounds",
    "regions_with_signal": "regions",
    "mean_coverage": "mean coverage",
    "in_shared_network": "in shared connectome",
}


def build_subject_report(results: Results) -> Report:
    """Return the report on a subject's results, fresh or loaded."""
    summary, regions = results.summary, get_regions_table(results)
    shared = group_by_cluster(build_connectomes({SHARED_LABEL: results.shared}, regions, "Partial correlation"))
    settings = {name: value for name, value in summary["settings"].items() if value is not None}
    versions = ", ".join(f"{name} {version}" for name, version in summary["versions"].items())
    with use_offscreen_figures():
        changes, test_methods = build_comparison_section(results)
        sections = [
            *build_connectome_sections(results, shared),
            *build_session_sections(results),
            changes,
            Section("Alignment", build_alignment_parts(results)),
            Section("Scans", _build_scan_parts(results, resolve_region_order(shared, "auto")[0])),
            Section("Registration", build_registration_parts(results)),
        ]
        solver = Section("Solver", _build_solver_parts(results), collapsed=summary["convergence"]["converged"])
    reported_settings = settings | {"versions": versions}
    # A paragraph each for the estimate, its edges and the comparison.
    methods = "\n".join(
        filter(None, [summary["methods"], results.support.methods if results.support else "", test_methods])
    )
    findings = sorted(results.findings, key=lambda finding: finding.check != "edges")
    return render_report(
        summary["title"], findings, sections, reported_settings, methods, [solver], list_checks(results)
    )


def _build_scan_parts(results: Results, order: np.ndarray) -> list[Part]:
    summary = results.summary
    scans = pd.DataFrame(summary["scans"])
    scans.insert(0, "scan", scans.index + 1)
    scans["minutes"] = scans["volumes"] * scans["repetition_time"].astype(float) / 60
    scans["effective_volumes"] = scans["effective_volumes"].round()
    quality = scans.reindex(columns=["scan", *SCAN_COLUMNS]).dropna(axis=1, how="all").rename(columns=SCAN_COLUMNS)
    parts: list[Part] = [
        Table(pd.DataFrame(summary["excluded"]), "Excluded runs. No result in this report uses them."),
        Table(quality, "Scan quality. Effective volumes account for temporal autocorrelation."),
        Table(scans[["scan", "file"]], "Input files", collapsed=True),
    ]
    has_motion = [displacement is not None for displacement in results.motion] or [False]
    if results.timeseries or all(has_motion):
        caption = "Censored volumes are shaded."
        if any(has_motion):
            caption += " FD: framewise displacement."
            caption += " The dotted line is its threshold." if summary["settings"].get("fd_threshold") else ""
        if not all(has_motion):
            caption += (
                " Scans without motion estimates show the DVARS of the regional signals, relative to its median. "
                "Abrupt head motion appears as spikes."
            )
        if results.timeseries:
            caption = (
                f"Motion, above the denoised signals from z = −{MAX_ZSCORE} (black) to +{MAX_ZSCORE} (white), with "
                f"regions in the order of the matrices. Vertical bands are global fluctuations. {caption}"
            )
        figure = draw_carpets(results, order) if results.timeseries else plotting.plot_motion(results)
        parts.append(render_figure(figure, caption))
    excluded_regions = add_region_names(pd.DataFrame(summary["left_out"]), results)
    return [
        *parts,
        Table(excluded_regions, "Excluded regions, by scan", collapsed=len(excluded_regions) > MAX_EXPANDED_ROWS),
    ]


def _build_solver_parts(results: Results) -> list[Part]:
    summary, convergence = results.summary, results.summary["convergence"]
    parts: list[Part] = [
        f"The solver {'converged' if convergence['converged'] else 'did not converge'}: the duality gap is "
        f"{convergence['duality_gap']:.2g}, and the tolerance {convergence['tol']:g}. The penalty is "
        f"{summary['alpha']:.3g} for the scans, and {summary['shared_alpha']:.3g} for the shared connectome."
    ]
    if summary["selection"]:
        scores = pd.DataFrame(summary["selection"], dtype=float).filter(regex="^(?!split)").map("{:.5g}".format)
        caption = "Model selection. The selected penalty need not be at the optimum; see Methods."
        parts.append(Table(scores.rename(columns={"alphas": "alpha"}), caption))
    if convergence["changes"] and not convergence["converged"]:
        parts.append(render_figure(plotting.plot_convergence(results), "Solver convergence."))
    return parts
