"""A reliability study of 30 HCP subjects, from BIDS derivatives to a paper's table and figures.

Usage: python pipelines/hcp_reliability.py OUT [DERIVATIVES [OPTION]...]

Without DERIVATIVES, the HCP cohort of the test data is first written as such. Options go to the participant level.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from real_data import REPETITION_TIMES, get_data_directory, load_cohort
from reliability_paper import write_paper
from timing import CLI_COMMAND

# The first pattern that a Desikan-Killiany name matches gives its lobe.
LOBE_PATTERNS = {
    "cingulate": "cingulate",
    "insula": "insula",
    "temporal": "temporal|bankssts|fusiform|entorhinal|parahippocampal",
    "parietal": "parietal|supramarginal|postcentral|precuneus",
    "occipital": "occipital|lingual|cuneus|pericalcarine",
    "frontal": "frontal|pars|precentral|paracentral",
}


def write_hcp_derivatives(root: Path) -> Path:
    """Lay the HCP cohort out as XCP-D would, with lobes for networks, and return the lookup table's path."""
    names = (get_data_directory() / "hcp_dk68" / "region_names.txt").read_text().split()
    lobes = [next(lobe for lobe, pattern in LOBE_PATTERNS.items() if re.search(pattern, name)) for name in names]
    lookup = root / "atlases" / "atlas-DK" / "atlas-DK_dseg.tsv"
    lookup.parent.mkdir(parents=True, exist_ok=True)
    table = pd.DataFrame({"index": range(1, len(names) + 1), "label": names, "network_label": lobes})
    table.to_csv(lookup, sep="\t", index=False)
    for subject in load_cohort(get_data_directory(), "hcp_dk68"):
        for day, runs in enumerate(subject.sessions, 1):
            directory = root / subject.name / f"ses-{day}" / "func"
            directory.mkdir(parents=True, exist_ok=True)
            for number, run in enumerate(runs, 1):
                stem = f"{subject.name}_ses-{day}_task-rest_run-{number}"
                path = directory / f"{stem}_space-fsLR_seg-DK_stat-mean_timeseries.tsv"
                np.savetxt(path, run, "%.5g", "\t", header="\t".join(names), comments="")
                path.with_suffix(".json").write_text(json.dumps({"RepetitionTime": REPETITION_TIMES["hcp_dk68"]}))
    return lookup


if __name__ == "__main__":
    out = Path(sys.argv[1])
    derivatives = Path(sys.argv[2]) if sys.argv[2:] else out / "sourcedata"
    options = sys.argv[3:] if sys.argv[2:] else ["--labels", write_hcp_derivatives(derivatives)]
    subprocess.run([*CLI_COMMAND, "run", derivatives, out, "participant", *options], check=True)
    subprocess.run([*CLI_COMMAND, "run", derivatives, out, "group"], check=True)
    write_paper(out)
