"""Figure 4 of Fiori et al. (2013), by the paper's protocol, and with the controls that it lacks.

Usage: python pipelines/figure_4.py FIGURE.png [TEST RETEST]... [--cohort hcp|nki]

TEST and RETEST are time series files, such as those that `nilearn-glag nki` writes. Without them, --cohort selects
HCP (the default) or the NKI pilot's 66 detrended cortical regions.
Errors are those of the first scan's precision. Likelihoods are of its last 39%, which short fits have not seen.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from matplotlib import pyplot
from real_data import get_data_directory, load_site_pairs, permute_regions, select_common_regions
from timing import compute_log_likelihood, print_table

from nilearn_glag import PermutedGraphicalLasso, read_timeseries

LAMBDAS = (0.05, 0.2)
FULL_VOLUMES, SHORT_VOLUMES = 900, 550  # Of the whole scans, and of the short fits.
SHORT_FRACTION = SHORT_VOLUMES / FULL_VOLUMES
PAPER_FITS = ("single, full length", "joint, paper's alignment")


def fit_model(scans: list[np.ndarray], penalty: float, alignment: str = "identity") -> PermutedGraphicalLasso:
    """Solve the paper's equation 6, 7 or 8, with its λ."""
    with warnings.catch_warnings(action="ignore"):
        return PermutedGraphicalLasso(penalty / len(scans), alignment=alignment, penalize_diagonal=True).fit(scans)


def compare_fits(pair: list[np.ndarray], penalty: float, subject: int) -> list[dict[str, object]]:
    """Fit one subject in every way."""
    truth = fit_model(pair, penalty).precisions_[..., 0]
    test, retest = (scan[: round(SHORT_FRACTION * len(scan))] for scan in pair)
    disordered, answer = permute_regions(retest, 1, np.random.default_rng(subject))
    models = {
        PAPER_FITS[0]: fit_model(pair[:1], penalty),
        PAPER_FITS[1]: fit_model([test, disordered], penalty, "glag"),
        "joint, default alignment": fit_model([test, disordered], penalty, "auto"),
        "joint, true order": fit_model([test, disordered[:, answer]], penalty),
        "joint, random order": fit_model([test, disordered], penalty),
        "single, full length, λ/√2": fit_model(pair[:1], penalty / np.sqrt(2)),
        "single, equal length, λ/√2": fit_model([test], penalty / np.sqrt(2)),
    }
    return [
        {
            "λ": penalty,
            "subject": subject,
            "fit": name,
            "error": np.linalg.norm(model.precisions_[..., 0] - truth),
            "likelihood": np.nan
            if "full" in name
            else compute_log_likelihood(model.precisions_[..., 0], pair[0][len(test) :]),
            "recovered": np.mean(model.permutations_[-1] == answer) if "alignment" in name else np.nan,
        }
        for name, model in models.items()
    ]


def read_pairs(paths: list[Path]) -> list[list[np.ndarray]]:
    """Read alternating test and retest files, with each retest's columns in the order of its test."""
    tables = [read_timeseries(path)[:FULL_VOLUMES] for path in paths]
    return [[a.to_numpy(), b[a.columns].to_numpy()] for a, b in zip(tables[::2], tables[1::2], strict=True)]


COHORT_LOADERS = {
    "hcp": lambda root: read_pairs(sorted((root / "hcp_dk68").glob("*-LR.npy"))),
    "nki": lambda root: load_site_pairs(root, "NKI"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("figure", type=Path)
    parser.add_argument("files", nargs="*", type=Path)
    parser.add_argument("--cohort", choices=COHORT_LOADERS, default="hcp")
    options = parser.parse_args()
    loaded_pairs = read_pairs(options.files) if options.files else COHORT_LOADERS[options.cohort](get_data_directory())
    pairs = [select_common_regions(pair) for pair in loaded_pairs]
    rows = Parallel(-1)(
        delayed(compare_fits)(pair, penalty, k) for penalty in LAMBDAS for k, pair in enumerate(pairs, 1)
    )
    table = pd.DataFrame([row for subject in rows for row in subject]).set_index(["λ", "subject", "fit"])
    errors = table["error"].unstack()
    table["beats single"] = errors.lt(errors[PAPER_FITS[0]], axis=0).stack()
    control_errors = errors["single, full length, λ/√2"]
    table["beats single, λ/√2"] = errors.lt(control_errors, axis=0).stack()
    likelihoods = table["likelihood"].unstack()
    likelihood_gains = likelihoods.sub(likelihoods["single, equal length, λ/√2"], axis=0)
    table["likelier than single"] = (likelihood_gains > 0).where(likelihood_gains.notna()).stack().astype(float)
    print_table("Means over subjects", table.groupby(["λ", "fit"], sort=False).mean().map("{:.2f}".format))

    figure, axes = pyplot.subplots(len(LAMBDAS), figsize=(9, 5.5), sharex=True, layout="constrained")
    shown = [*PAPER_FITS, "joint, default alignment", "joint, random order", "single, full length, λ/√2"]
    for panel, penalty in zip(axes, LAMBDAS, strict=True):
        colors = ["#0072B2", "#000000", "#D55E00", "#999999", "#56B4E9"]
        errors.loc[penalty, shown].plot.bar(ax=panel, color=colors, width=0.8, rot=0, legend=False)
        panel.set(title=f"λ = {penalty}", xlabel="Subject", ylabel="Error")
    figure.legend(*panel.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(options.figure, dpi=90)
