"""Errors of reliability forecasts on real cohorts: from a third of each session to the whole, and back.

Usage: python pipelines/benchmark_forecast.py
"""

import numpy as np
import pandas as pd
from real_data import get_data_directory, load_cohort, load_scan_pairs, load_site_pairs, select_common_regions
from scipy.signal import detrend
from timing import print_table

from nilearn_glag import measure_reliability

MAX_REGION_COUNT = 110
PILOT_DIVISOR = 3

Subjects = list[list[np.ndarray]]


def load_cohorts() -> dict[tuple[str, str], Subjects]:
    """Return two sessions for each subject, by the cohort's role and name. "fitted" cohorts set the exponents."""
    root = get_data_directory()
    hcp, stages = ([subject.runs for subject in load_cohort(root, name)] for name in ("hcp_dk68", "stages332"))
    return {
        ("fitted", "HCP LR"): [runs[0::2] for runs in hcp],
        ("fitted", "STAGES 1-2"): [runs[:2] for runs in stages],
        ("fitted", "NYU"): load_site_pairs(root, "NYU"),
        ("fitted", "NKI"): load_site_pairs(root, "NKI"),
        ("held out", "HCP RL"): [runs[1::2] for runs in hcp],
        ("held out", "STAGES 2-3"): [runs[1:] for runs in stages if len(runs) == 3],
        ("held out", "UPSM"): load_site_pairs(root, "UPSM"),
        ("held out", "Kirby21"): load_scan_pairs(root, "kirby21"),
    }


def crop_scans(subjects: Subjects) -> np.ndarray:
    """Return detrended scans of one length on a subset of regions, shape (subjects, 2, volumes, regions)."""
    scans = select_common_regions([scan for pair in subjects for scan in pair])
    volume_count, step = min(map(len, scans)), scans[0].shape[1] // MAX_REGION_COUNT + 1
    cropped = detrend([scan[:volume_count, ::step] for scan in scans], axis=1)
    return cropped.reshape(len(subjects), 2, volume_count, -1)


def measure_errors(scans: np.ndarray) -> pd.DataFrame:
    """Compare the forecasts, and the Spearman-Brown formula, with the observed values."""
    whole_count, pilot_count = scans.shape[2], scans.shape[2] // PILOT_DIVISOR
    whole, pilot = (
        measure_reliability([list(pair) for pair in scans[:, :, :count]]) for count in (whole_count, pilot_count)
    )
    observed, in_pilot = whole.forecast(whole_count), pilot.forecast(pilot_count)["value"]
    forecast = pilot.forecast(whole_count)
    return observed[["measure", "statistic"]].assign(
        observed=observed["value"],
        error=forecast["value"] - observed["value"],
        covered=observed["value"].between(forecast["low"], forecast["high"]),
        spearman_brown=PILOT_DIVISOR * in_pilot / (1 + (PILOT_DIVISOR - 1) * in_pilot) - observed["value"],
        shortening=whole.forecast(pilot_count)["value"] - in_pilot,
        ceiling=whole.forecast(np.inf)["value"],
        pilot_ceiling=pilot.forecast(np.inf)["value"],
    )


if __name__ == "__main__":
    tables = {key: measure_errors(crop_scans(subjects)) for key, subjects in load_cohorts().items()}
    errors = pd.concat(tables, names=["role", "cohort"]).droplevel(-1).reset_index()
    print_table("Forecast minus observed", errors.round(3))
    columns = ["error", "spearman_brown", "shortening", "covered"]
    absolute = errors[columns].astype(float).abs().groupby([errors[key] for key in ("statistic", "measure", "role")])
    print_table("Mean absolute error, and the intervals' coverage", absolute.mean())
