"""AlignedConnectivity on ABIDE: its time beside nilearn's ConnectivityMeasure, and its removal of site effects.

Usage: python pipelines/benchmark_connectivity.py [speed | sites]
"""

import sys
import warnings
from functools import partial

import numpy as np
import pandas as pd
from nilearn.connectome import ConnectivityMeasure
from real_data import get_data_directory
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import Ridge, RidgeClassifier
from sklearn.model_selection import StratifiedKFold, cross_val_score
from timing import print_table, time_call

from nilearn_glag import AlignedConnectivity

TIMED_SUBJECTS = 120
MIN_SITE_SIZE = 20
VECTORS = {"vectorize": True, "discard_diagonal": True}


def load_abide() -> pd.DataFrame:
    """Return participants.tsv with a column "scans", without duplicates and subjects that lack a region."""
    directory = get_data_directory() / "studies" / "abide"
    table = pd.read_csv(directory / "participants.tsv", sep="\t", index_col=0)
    table["scans"] = [np.load(directory / f"{name}.npz")["scan1"].astype(float) for name in table.index]
    is_complete = table["scans"].map(lambda scan: np.ptp(scan, axis=0).all())
    return table[is_complete & ~table["scans"].map(lambda scan: scan[:5].tobytes()).duplicated()]


def benchmark_speed() -> None:
    """Time ``fit_transform``; nilearn uses its default, the Ledoit-Wolf estimator."""
    scans, rows = load_abide()["scans"].sample(TIMED_SUBJECTS, random_state=0).tolist(), {}
    AlignedConnectivity().fit(scans[:2])  # Loads the compiled solver.
    for kind in ("correlation", "partial correlation"):
        ours, theirs = (
            time_call(partial(measure(kind=kind, **VECTORS).fit_transform, scans))
            for measure in (AlignedConnectivity, ConnectivityMeasure)
        )
        rows[kind] = {"AlignedConnectivity": ours, "ConnectivityMeasure": theirs, "ratio": ours / theirs}
    print_table(f"Seconds for {TIMED_SUBJECTS} subjects of 200 regions", pd.DataFrame(rows).T)


def benchmark_sites() -> None:
    """Predict site and age in held-out subjects, from Pearson correlations with and without site removal."""
    table = load_abide()
    table = table[table["site"].map(table["site"].value_counts()) >= MIN_SITE_SIZE]
    sites, ages = table["site"].to_numpy(str), table["age"].to_numpy()
    relative_ages = (table["age"] - table.groupby("site")["age"].transform("mean")).to_numpy()
    rows = []
    for train, test in StratifiedKFold(3, shuffle=True, random_state=0).split(sites, sites):
        for is_removed in (False, True):
            subjects = table if is_removed else table["scans"]
            model = AlignedConnectivity("correlation", **VECTORS)
            known, new = model.fit_transform(subjects.iloc[train]), model.transform(subjects.iloc[test])
            row = {"sites removed": is_removed}
            for name, classifier in {
                "ridge": RidgeClassifier(),
                "forest": RandomForestClassifier(random_state=0),
            }.items():
                row[f"site, {name}"] = classifier.fit(known, sites[train]).score(new, sites[test])
            row["site, among new subjects"] = cross_val_score(RidgeClassifier(), new, sites[test], cv=5).mean()
            for name, target in {"age, r": ages, "age within site, r": relative_ages}.items():
                row[name] = np.corrcoef(Ridge().fit(known, target[train]).predict(new), target[test])[0, 1]
            rows.append(row)
    largest = table["site"].value_counts(normalize=True).max()
    title = f"{len(table)} subjects of {len(set(sites))} sites, of which the largest has {largest:.0%}"
    print_table(title, pd.DataFrame(rows).groupby("sites removed").mean())


if __name__ == "__main__":
    warnings.simplefilter("ignore", UserWarning)
    {"speed": benchmark_speed, "sites": benchmark_sites}[sys.argv[1] if len(sys.argv) > 1 else "speed"]()
