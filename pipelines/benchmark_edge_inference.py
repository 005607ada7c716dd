"""False discoveries, power, coverage and replication of the tests of one subject's edges.

Usage: python pipelines/benchmark_edge_inference.py [simulated] [retest] [noise] [speed]

Simulated scans have a sparse network fitted to a real cohort, and a real scan's spectrum and volume amplitudes.
"""

import sys

import numpy as np
import pandas as pd
from real_data import get_data_directory, load_cohort, load_scan_pairs, load_site_pairs, select_common_regions
from scipy import fft, signal, stats
from timing import print_table, time_call

from nilearn_glag import PermutedGraphicalLasso, Scan, collaborative_graphical_lasso
from nilearn_glag._utils.edge_vectors import vectorize_edges
from nilearn_glag._utils.linalg import compute_partial_correlations
from nilearn_glag.stats.edge_inference import FDR_LEVEL, compute_edge_tests

COHORT_SIZE = 16
SUBJECT_COUNT = 4  # The last subjects of each cohort. The first four of HCP, STAGES and NYU set the constants.
MEAN_DEGREE = 6
SUPPORT_PENALTY = 0.03
REFIT_SWEEPS = 30
RETEST_RIDGE = 0.5
NOISE_TRIALS = 200
NOISE_VOLUMES = 250
PASS_BAND = (0.04, 0.32)  # 0.01 to 0.08 Hz at a repetition time of 2 s, relative to the Nyquist frequency.
CONFOUND_COUNT = 24


def load_cohorts() -> dict[str, list[list[np.ndarray]]]:
    """Return two z-scored sessions of each cohort's last subjects, on their common regions."""
    root = get_data_directory()
    cohorts = {
        "HCP": [subject.runs[::2] for subject in load_cohort(root, "hcp_dk68")],
        "STAGES": [subject.runs[:2] for subject in load_cohort(root, "stages332")],
        **{site: load_site_pairs(root, site) for site in ("NYU", "UPSM", "NKI")},
        "Kirby21": load_scan_pairs(root, "kirby21"),
    }
    for name, subjects in cohorts.items():
        scans = select_common_regions([scan for pair in subjects[-COHORT_SIZE:] for scan in pair])
        cohorts[name] = [[stats.zscore(scan) for scan in scans[index : index + 2]] for index in range(0, len(scans), 2)]
    return cohorts


def fit_sparse_precision(correlations: np.ndarray) -> np.ndarray:
    """Return the maximum-likelihood precision on the lasso's strongest edges, by iterative proportional scaling."""
    region_count = len(correlations)
    strengths = np.abs(np.triu(collaborative_graphical_lasso(correlations[None], SUPPORT_PENALTY).precisions[0], 1))
    strongest = np.argsort(strengths, axis=None)[-MEAN_DEGREE * region_count // 2 :]
    precision, covariance = np.eye(region_count), np.eye(region_count)
    for pair in list(np.column_stack(np.unravel_index(strongest, strengths.shape))) * REFIT_SWEEPS:
        block = np.ix_(pair, pair)
        inverse = np.linalg.inv(covariance[block])
        precision[block] += np.linalg.inv(correlations[block]) - inverse
        slopes = covariance[:, pair] @ inverse
        covariance += slopes @ (correlations[block] - covariance[block]) @ slopes.T
    return precision


def simulate_like(scan: np.ndarray, precision: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return Gaussian signals with this precision, and with the spectrum and volume amplitudes of ``scan``."""
    gains = np.linalg.norm(fft.rfft(scan, axis=0), axis=1, keepdims=True)
    white = rng.multivariate_normal(np.zeros(len(precision)), np.linalg.inv(precision), len(scan), method="cholesky")
    return fft.irfft(gains * fft.rfft(white, axis=0), len(scan), axis=0) * np.sqrt(scan.std(axis=1, keepdims=True))


def fit_lasso_edges(scans: list[np.ndarray]) -> np.ndarray:
    return vectorize_edges(PermutedGraphicalLasso(alignment="identity").fit(scans).shared_partial_correlation_)


def benchmark_simulated() -> None:
    rng, rows = np.random.default_rng(0), []
    for name, subjects in load_cohorts().items():
        precision = fit_sparse_precision(np.mean([np.corrcoef(scan.T) for pair in subjects for scan in pair], axis=0))
        truth = vectorize_edges(compute_partial_correlations(precision))
        is_edge = truth != 0
        for pair in subjects[-SUBJECT_COUNT:]:
            scans = [simulate_like(scan, precision, rng) for scan in pair]
            tests = compute_edge_tests([Scan(scan) for scan in scans])
            is_covered = (tests.lower_limits <= truth) & (truth <= tests.upper_limits)
            hit_counts = is_edge[np.argsort(-np.abs(fit_lasso_edges(scans)))].cumsum()
            is_allowed = hit_counts / np.arange(1, len(truth) + 1) >= 1 - FDR_LEVEL
            rows.append({
                "cohort": name,
                "false discoveries": (tests.is_significant & ~is_edge).sum() / max(tests.is_significant.sum(), 1),
                "power": tests.is_significant[is_edge].mean(),
                "lasso's power in hindsight": hit_counts[is_allowed].max(initial=0) / is_edge.sum(),
                "coverage, edges": is_covered[is_edge].mean(),
                "coverage, others": is_covered[~is_edge].mean(),
                "slope on truth": tests.estimates @ truth / (truth @ truth),
            })  # fmt: skip
    print_table("Two simulated sessions", pd.DataFrame(rows).groupby("cohort", sort=False).mean())


def benchmark_retest() -> None:
    rows = []
    for name, subjects in load_cohorts().items():
        for first, second in subjects[-SUBJECT_COUNT:]:
            tests = compute_edge_tests([Scan(first)])
            retest = -vectorize_edges(np.linalg.inv(np.corrcoef(second.T) + RETEST_RIDGE * np.eye(second.shape[1])))
            rows.append({
                "cohort": name,
                "significant": tests.is_significant.sum(),
                "same sign in retest": (tests.estimates * retest > 0)[tests.is_significant].mean(),
                "inconclusive": tests.is_inconclusive.mean(),
            })  # fmt: skip
    print_table("One real session", pd.DataFrame(rows).groupby("cohort", sort=False).mean())


def benchmark_noise() -> None:
    rng, rows = np.random.default_rng(0), []
    band_pass = signal.butter(5, PASS_BAND, "bandpass", output="sos")
    for region_count in (10, 60):
        for _ in range(NOISE_TRIALS):
            white = rng.standard_normal((NOISE_VOLUMES, region_count + CONFOUND_COUNT))
            filtered, confounds = np.hsplit(signal.sosfiltfilt(band_pass, white, axis=0), [region_count])
            cleaned = filtered - confounds @ np.linalg.lstsq(confounds, filtered)[0]
            scans = {
                "white": Scan(white[:, :region_count]),
                "band-passed": Scan(filtered),
                "confounds recorded": Scan(cleaned, n_confounds=CONFOUND_COUNT),
                "confounds unrecorded": Scan(cleaned),
            }
            found = {name: compute_edge_tests([scan]).is_significant.any() for name, scan in scans.items()}
            rows.append({"regions": region_count, **found})
    print_table("Fraction of simulated noise scans with any discovery", pd.DataFrame(rows).groupby("regions").mean())


def benchmark_speed() -> None:
    rows = {
        name: {
            "tests": time_call(lambda pair=subjects[-1]: compute_edge_tests([Scan(scan) for scan in pair])),
            "fit": time_call(lambda pair=subjects[-1]: fit_lasso_edges(pair)),
        }
        for name, subjects in load_cohorts().items()
    }
    print_table("Seconds for two real sessions", pd.DataFrame(rows).T)


if __name__ == "__main__":
    parts = {
        "simulated": benchmark_simulated,
        "retest": benchmark_retest,
        "noise": benchmark_noise,
        "speed": benchmark_speed,
    }
    for part in sys.argv[1:] or parts:
        parts[part]()
