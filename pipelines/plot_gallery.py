"""Draw the figures of docs/plots.md from ABIDE's time series.

Usage: python pipelines/plot_gallery.py docs/figures
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from real_data import get_data_directory, load_scan_pairs

from nilearn_glag import PermutedGraphicalLasso, fit_connectome_glm, load_cc200_regions, plotting

SITE, DPI = "NYU", 130

if __name__ == "__main__":
    data, directory, regions = get_data_directory(), Path(sys.argv[1]), load_cc200_regions()
    shared = PermutedGraphicalLasso().fit(load_scan_pairs(data, "abide_cc200")[0]).shared_partial_correlation_
    figure = Figure((7, 3.9), layout="constrained")
    circle, surface = figure.subfigures(1, 2)
    strength = np.abs(shared - np.diag(shared.diagonal())).sum(axis=1)
    plotting.plot_regions(strength, data / "cc200_atlas/CC200.nii.gz", view="surface", label="Strength", figure=surface)
    plotting.plot_circle({"Shared connectome": shared}, regions=regions, figure=circle)
    figure.savefig(directory / "regions.png", dpi=DPI)

    subjects = [np.load(path) for path in sorted(data.glob(f"cohorts/abide_cc200/{SITE}*.npz"))]
    groups = pd.Categorical.from_codes([2 - int(subject["group"]) for subject in subjects], ["Control", "Autism"])
    scans = [subject["scan1"].astype(float) for subject in subjects]
    result = fit_connectome_glm(
        scans, pd.DataFrame({"group": groups}), "group", "group", n_permutations=99, regions=regions
    )
    plotting.plot_group_means(result, width=7).savefig(directory / "group_means.png", dpi=DPI)
