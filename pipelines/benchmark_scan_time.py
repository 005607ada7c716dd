"""How well each estimate of a connectome predicts the subject's next visit, on real cohorts.

Usage: python pipelines/benchmark_scan_time.py [targets] [curves] [classifying]

A loss is minus the log-likelihood of a z-scored volume of the next visit, less a constant, in nats.
"""

import contextlib
import io
import sys
import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from gglasso.solver.single_admm_solver import ADMM_SGL
from matplotlib import pyplot
from nilearn.connectome import ConnectivityMeasure, GroupSparseCovarianceCV, prec_to_partial
from real_data import REPETITION_TIMES, get_data_directory, load_cohort, load_scan_pairs
from scipy.signal import butter, sosfiltfilt
from scipy.stats import zscore
from sklearn.covariance import GraphicalLassoCV, LedoitWolf
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import RepeatedStratifiedKFold, cross_val_score
from threadpoolctl import threadpool_limits
from timing import print_table, time_call

from nilearn_glag import AlignedConnectivity, CohortTemplate, PermutedGraphicalLasso, collaborative_graphical_lasso

Matrices = list[np.ndarray]

FIGURE_PATH = Path(__file__).parents[1] / "docs/figures/scan_time.png"
PASS_BAND_HZ = 0.01, 0.08  # Hz.
N_SCORED, N_TEMPLATE_SUBJECTS = 8, 20
PENALTIES = 0.3 * 0.75 ** np.arange(14)
LATENT_PENALTIES = list(product((0.02, 0.04, 0.07, 0.12), (0.25, 0.5, 1, 2)))  # On the sparse and the low-rank part.
VOLUME_COUNTS = 150, 300, 600, 1200


def load_visits(name: str, band_passed: bool = False) -> list[Matrices]:
    """Return each subject's scans, of which the first two are from different days."""
    order = (0, 2, 1) if name == "hcp_dk68" else (0, 1, 2)
    subjects = [[each.runs[k] for k in order if k < len(each.runs)] for each in load_cohort(get_data_directory(), name)]
    if not band_passed:
        return subjects
    band = butter(2, PASS_BAND_HZ, "bandpass", fs=1 / REPETITION_TIMES[name], output="sos")
    return [[sosfiltfilt(band, scan, axis=0) for scan in scans] for scans in subjects]


def compute_loss(precisions: Matrices, later: Matrices) -> float:
    """Return the mean loss of each subject's precision on that subject's later scan."""
    fits = zip(precisions, later, strict=True)
    return float(np.mean([np.vdot(np.corrcoef(scan.T), fit) - np.linalg.slogdet(fit)[1] for fit, scan in fits]) / 2)


def fit_lasso(scans: Matrices, alpha: float) -> np.ndarray:
    """Return the graphical lasso of the scans' mean correlations."""
    pooled = np.mean([np.corrcoef(scan.T) for scan in scans], axis=0)
    return collaborative_graphical_lasso(pooled, alpha, tol=1e-2).precisions[0]


def find_oracle_penalty(subjects: list[Matrices], later: Matrices) -> tuple[float, float]:
    """Return the least loss that one penalty gives all the subjects, chosen with hindsight, and that penalty."""
    best = np.inf, np.nan
    for alpha in PENALTIES:
        found = compute_loss([fit_lasso(scans, alpha) for scans in subjects], later)
        if found > best[0]:
            break
        best = found, alpha
    return best


def vectorize_partial_correlations(precisions: Matrices) -> np.ndarray:
    """Return the partial correlations, shape (subjects, edges)."""
    return np.array([prec_to_partial(precision)[np.triu_indices(len(precision), 1)] for precision in precisions])


def compute_individuality(estimates: Matrices, retests: Matrices) -> float:
    """Correlate how each subject differs from the rest with how the subject's next visit does."""
    first, second = (
        values - values.mean(axis=0)
        for values in (vectorize_partial_correlations(estimates), vectorize_partial_correlations(retests))
    )
    return float(np.corrcoef(first, second).diagonal(len(first)).mean())


def compute_regret(subjects: list[Matrices], n_scans: int) -> float:
    """Return how far the default is behind the best penalty, for each region."""
    earlier = [scans[:n_scans] for scans in subjects if len(scans) > n_scans]
    later = [scans[n_scans] for scans in subjects if len(scans) > n_scans]
    default = [PermutedGraphicalLasso().fit(scans).shared_precision_ for scans in earlier]
    return (compute_loss(default, later) - find_oracle_penalty(earlier, later)[0]) / len(default[0])


def evaluate_quarter_scan(scored: list[Matrices], others: list[Matrices]) -> dict[str, float]:
    """Set a quarter of a scan, with the other subjects' quarters as its template, against the whole."""
    length, later = len(scored[0][0]) // 4, [scans[1] for scans in scored]
    template = CohortTemplate().fit(scans[0][:length] for scans in others)
    models = [PermutedGraphicalLasso(template=template).fit([scans[0][:length]]) for scans in scored]
    informed, alone = [model.informed_precision_ for model in models], [model.shared_precision_ for model in models]
    whole, alpha = find_oracle_penalty([scans[:1] for scans in scored], later)
    retests = [fit_lasso([scan], alpha) for scan in later]
    return {
        "quarter alone": compute_loss(alone, later),
        "quarter informed": compute_loss(informed, later),
        "best whole": whole,
        "individuality alone": compute_individuality(alone, retests),
        "individuality informed": compute_individuality(informed, retests),
    }


def benchmark_prediction() -> None:
    """Score the subjects of each cohort eight at a time, with up to twenty of the rest as the template."""
    rows = {}
    for cohort, band_passed in product(REPETITION_TIMES, (False, True)):
        subjects = load_visits(cohort, band_passed)
        starts = (0, 8, 16, 22) if cohort == "hcp_dk68" else (16,)
        for start in starts[-1:] if band_passed else starts:
            scored, others = subjects[start : start + N_SCORED], subjects[start + N_SCORED :] + subjects[:start]
            regrets = {"regret, 1 scan": compute_regret(scored, 1), "regret, 2 scans": compute_regret(scored, 2)}
            name = f"{cohort}{', band-passed' if band_passed else ''}, from subject {start + 1}"
            rows[name] = evaluate_quarter_scan(scored, others[:N_TEMPLATE_SUBJECTS]) | regrets
    rows["kirby21"] = {"regret, 1 scan": compute_regret(load_scan_pairs(get_data_directory(), "kirby21"), 1)}
    print_table("Predicting the next visit", pd.DataFrame(rows).T.map("{:.4f}".format))


def fit_latent_lasso(scan: np.ndarray, sparse: float, low_rank: float) -> np.ndarray:
    """Return gglasso's sparse minus low-rank precision."""
    with contextlib.redirect_stdout(io.StringIO()):
        start = np.eye(scan.shape[1])
        return ADMM_SGL(np.corrcoef(scan.T), sparse, start, latent=True, mu1=low_rank, rtol=1e-3)[0]["Omega"]


def estimate_precisions(scans: Matrices, others: Matrices, later: Matrices) -> dict[str, Matrices]:
    """Return each method's precisions. The methods that are given a penalty get the best one, with hindsight."""
    template = CohortTemplate().fit(others)
    models = [PermutedGraphicalLasso(template=template).fit([scan]) for scan in scans]
    latent = ([fit_latent_lasso(scan, *penalties) for scan in scans] for penalties in LATENT_PENALTIES)
    means = ([fit_lasso(others, alpha)] * len(scans) for alpha in PENALTIES)
    return {
        "Informed": [model.informed_precision_ for model in models],
        "Default, alone": [model.shared_precision_ for model in models],
        "GraphicalLassoCV": [GraphicalLassoCV().fit(scan).precision_ for scan in scans],
        "Ledoit-Wolf": [LedoitWolf().fit(scan).precision_ for scan in scans],
        "GroupSparseCovarianceCV": list(GroupSparseCovarianceCV().fit(scans).precisions_.T),
        "Latent-variable lasso": min(latent, key=lambda fits: compute_loss(fits, later)),
        "The cohort's mean": min(means, key=lambda fits: compute_loss(fits, later)),
    }


def benchmark_scan_lengths() -> None:
    """Compare the methods on ever longer parts of HCP's first run, and draw the figure."""
    subjects = load_visits("hcp_dk68")
    later = [scans[1] for scans in subjects[-N_SCORED:]]
    structures = [subject.extras["structure"] for subject in load_cohort(get_data_directory(), "hcp_dk68")[-N_SCORED:]]
    streamlines = [structure[np.triu_indices(len(structure), 1)] for structure in structures]
    rows = []
    for volumes in VOLUME_COUNTS:
        scans = [zscore(scans[0][:volumes]) for scans in subjects]
        for method, fits in estimate_precisions(scans[-N_SCORED:], scans[:N_TEMPLATE_SUBJECTS], later).items():
            agreements = np.corrcoef(vectorize_partial_correlations(fits), streamlines)[:N_SCORED, N_SCORED:]
            rows.append(
                {
                    "method": method,
                    "minutes": round(volumes * REPETITION_TIMES["hcp_dk68"] / 60, 1),
                    "loss": compute_loss(fits, later),
                    "own structure": agreements.diagonal().mean(),
                    "others' structure": agreements[~np.eye(N_SCORED, dtype=bool)].mean(),
                }
            )
    table = pd.DataFrame(rows)
    for measure in ("loss", "own structure", "others' structure"):
        print_table(measure, table.pivot(index="method", columns="minutes", values=measure).map("{:.3f}".format))
    plot_scan_length_curves(table)


def plot_scan_length_curves(table: pd.DataFrame) -> None:
    """Plot loss, and agreement with the structural connectome, against minutes of scan."""
    figure, panels = pyplot.subplots(1, 2, figsize=(9, 4.4), layout="constrained")
    labels = {"loss": "Loss on the next visit, nats a volume", "own structure": "Correlation with streamline counts"}
    colors = "#D55E00", "#000000", "#0072B2", "#CC79A7", "#009E73", "#56B4E9", "#999999"
    for panel, (measure, label) in zip(panels, labels.items(), strict=True):
        for (method, rows), color, marker in zip(table.groupby("method", sort=False), colors, "oos^vDx", strict=True):
            panel.plot(rows["minutes"], rows[measure], color=color, marker=marker, markersize=4, label=method)
        panel.set(xscale="log", xlabel="Minutes of scan", ylabel=label)
        panel.set_xticks(rows["minutes"], rows["minutes"])
        panel.minorticks_off()
    figure.legend(*panels[0].get_legend_handles_labels(), loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(FIGURE_PATH, dpi=100)


def benchmark_classification() -> None:
    """Tell autism from controls in ABIDE, among the subjects who have every region, as nilearn needs."""
    subjects = [each for each in load_cohort(get_data_directory(), "abide_cc200") if np.ptp(each.runs[0], axis=0).all()]
    scans, groups = [each.runs[0] for each in subjects], [int(each.extras["group"]) for each in subjects]
    folds = RepeatedStratifiedKFold(n_splits=10, n_repeats=5, random_state=0)
    rows = {}
    for measure in (AlignedConnectivity, ConnectivityMeasure):
        model = measure(kind="tangent", vectorize=True, discard_diagonal=True)
        features = model.fit_transform(scans)  # The features see no group labels.
        rows[measure.__name__] = {
            "AUC": cross_val_score(RidgeClassifier(), features, groups, cv=folds, scoring="roc_auc").mean(),
            "fit_transform, s": time_call(lambda model=model: model.fit_transform(scans), 1),
            "transform, s": time_call(lambda model=model: model.transform(scans), 1),
        }
    print_table(f"Tangent features of {len(scans)} subjects", pd.DataFrame(rows).T)
    times = {
        kind: {
            measure.__name__: time_call(partial(measure(kind=kind).fit_transform, scans))
            for measure in (AlignedConnectivity, ConnectivityMeasure)
        }
        for kind in ("partial correlation", "correlation")
    }
    print_table("Seconds for fit_transform", pd.DataFrame(times))


if __name__ == "__main__":
    parts: dict[str, Callable[[], None]] = {
        "targets": benchmark_prediction,
        "curves": benchmark_scan_lengths,
        "classifying": benchmark_classification,
    }
    warnings.simplefilter("ignore")  # The peers' searches warn that they did not converge.
    with threadpool_limits(1):
        for part in sys.argv[1:] or parts:
            parts[part]()
