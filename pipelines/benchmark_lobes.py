"""The lobes that unnamed regions get from their positions, against AAL's.

Usage: python pipelines/benchmark_lobes.py AAL_IMAGE AAL_LOOKUP_TABLE

The atlas is the first AAL, of 116 regions.
"""

import re
import sys

import numpy as np
import pandas as pd
from real_data import get_data_directory
from timing import print_table

from nilearn_glag.maskers.label_images import load_atlas, resample_labels
from nilearn_glag.maskers.parcellation import load_parcellation

MIN_AAL_COVERAGE = 0.3  # The share of a region that AAL must label.
LOBE_PATTERNS = {  # The first whose pattern occurs in a name is its lobe.
    "cerebellum": "Cerebel|Vermis",
    "subcortex": "Caudate|Putamen|Pallidum|Thalamus",
    "insula": "Insula",
    "occipital": "Occipital|Calcarine|Cuneus|Lingual",
    "temporal": "Temporal|Heschl|Fusiform|Hippocamp|Amygdala",
    "parietal": "Parietal|Postcentral|SupraMarginal|Angular|Precuneus|Cingulum_Post",
    "frontal": "",
}

if __name__ == "__main__":
    names = load_parcellation(*sys.argv[1:3]).regions["name"]
    lobe_of = {
        int(label): next(lobe for lobe in LOBE_PATTERNS if re.search(LOBE_PATTERNS[lobe], name))
        for label, name in names.items()
    }
    rows = []
    for title in ("CC200", "CC400"):
        path = get_data_directory() / "cc200_atlas" / f"{title}.nii.gz"
        labels = np.asarray(load_atlas(path).dataobj)
        peer_result = pd.Series(resample_labels(load_atlas(sys.argv[1]), load_atlas(path))[labels > 0]).map(lobe_of)
        shares = pd.crosstab(labels[labels > 0].astype(str), peer_result.fillna("none"), normalize="index")
        shares = shares[shares.pop("none") < 1 - MIN_AAL_COVERAGE]
        own_result = load_parcellation(path).regions["network"][shares.index]
        held = np.array([shares.loc[region].get(lobe, 0) for region, lobe in own_result.items()]) / shares.sum(axis=1)
        same = (shares.idxmax(axis=1) == own_result).sum()
        rows.append({"atlas": title, "compared": len(own_result), "same lobe": same, "a quarter": (held >= 0.25).sum()})
    print_table("Lobes by position", rows)
