"""How often intact retests are changed or flagged, two subjects are told apart, and a real change is "repaired".

Usage: python pipelines/benchmark_real_changes.py
"""

import warnings
from collections import Counter

import numpy as np
from real_data import get_data_directory, load_site_pairs
from retests import HEMISPHERE_SWAPS, load_retest_scans
from timing import print_table

from nilearn_glag import CohortTemplate, RegionAligner

TEMPLATE_SUBJECTS = 6  # The first of each cohort; the others are tested.
MAX_TESTED_SUBJECTS = 10
HCP_VOLUMES = 550


def classify_alignment(scans: list[np.ndarray]) -> str:
    """Return "changed", "flagged" or "kept"."""
    aligner = RegionAligner().fit(scans)
    if len(aligner.moved_regions_):
        return "changed"
    return "kept" if aligner.alignment_reliable_.all() else "flagged"


def count_identity_warnings(pairs: list[list[np.ndarray]]) -> dict[str, int]:
    """Pair each tested subject's first scan with their own second scan, and with the previous subject's."""
    template = CohortTemplate().fit([first for first, _ in pairs[:TEMPLATE_SUBJECTS]])
    aligner, tested = RegionAligner("identity", template=template), pairs[TEMPLATE_SUBJECTS:][:MAX_TESTED_SUBJECTS]
    counts = {"subjects": len(tested)}
    for name, offset in (("one subject", 0), ("two subjects", 1)):
        verdicts = (aligner.fit([first, tested[k - offset][1]]).verdict_ for k, (first, _) in enumerate(tested))
        counts[name] = sum(any(item.check == "identity" and item.needs_look for item in each) for each in verdicts)
    return counts


def plant_real_changes(
    pair: list[np.ndarray], swap: np.ndarray, rng: np.random.Generator
) -> dict[str, list[np.ndarray]]:
    """Return the pair with a task that changes sides, or with one hemisphere of the second scan replaced by noise."""
    left = np.flatnonzero(swap > np.arange(len(swap)))
    cases = {}
    for count, amplitude in ((3, 2), (6, 1), (6, 2), (len(left), 1)):
        active, scans = rng.choice(left, count, replace=False), [scan.copy() for scan in pair]
        for scan, regions in zip(scans, (active, swap[active]), strict=True):
            response = amplitude * np.sqrt(2) * np.sin(np.arange(len(scan)) / 5)
            scan[:, regions] += np.outer(response, scan[:, regions].std(axis=0))
        cases[f"task in {count} regions, {amplitude} SD"] = scans
    lesioned = pair[1].copy()
    lesioned[:, left] = rng.normal(0, lesioned.std(), (len(lesioned), len(left)))
    return cases | {"lesioned hemisphere": [pair[0], lesioned], "true swap": [pair[0], pair[1][:, swap]]}


def main() -> None:
    """Print the three tables."""
    cohorts = {site: load_site_pairs(get_data_directory(), site) for site in ("NKI", "NYU", "UPSM")}
    for study in ("hcp_dk68", "stages332", "kirby21"):
        cohorts[study] = [[scan[:HCP_VOLUMES] for scan in scans[:2]] for scans in load_retest_scans(study)]
    rng, rows = np.random.default_rng(0), {}
    for pair in cohorts["hcp_dk68"][-MAX_TESTED_SUBJECTS:]:
        for name, scans in plant_real_changes(pair, HEMISPHERE_SWAPS["hcp_dk68"], rng).items():
            rows.setdefault(name, Counter())[classify_alignment(scans)] += 1
    print_table("Real changes", [{"change": name, **counts} for name, counts in rows.items()])
    intact = [{"cohort": name, **Counter(map(classify_alignment, pairs))} for name, pairs in cohorts.items()]
    print_table("Intact retests", intact)
    del cohorts["kirby21"]  # Too few subjects.
    print_table(
        "Identity warnings", [{"cohort": name, **count_identity_warnings(pairs)} for name, pairs in cohorts.items()]
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main()
