"""Simulated atlases and lookup tables, and the extraction of one run."""

from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
from scipy import ndimage
from simulation import AFFINE, make_atlas, simulate_scans

from nilearn_glag import Settings
from nilearn_glag.io.sources import Source
from nilearn_glag.workflows.extraction import extract_scans
from nilearn_glag.workflows.jobs import ignore_progress

SIGNALS = simulate_scans(24, (30,))[0]
IDS = [str(label) for label in range(1, 48, 2)]
NAMES = [f"7Networks_{side}_{network}_{k}" for side in ("LH", "RH") for network in ("Vis", "Cont") for k in range(6)]


def extract_scan(image, parcellation, cache=None, mask=None):
    source = Source(image, mask=mask) if isinstance(image, Path) else Source(Path("scan1"), in_memory=image)
    [result] = extract_scans([source], parcellation, Settings(), cache, ignore_progress, strict=True)
    return result


def save_image(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.to_filename(path)
    return path


def write_lookup_table(path, ids=IDS, names=NAMES):
    path.parent.mkdir(parents=True, exist_ok=True)
    pd.DataFrame({"index": ids, "name": names}).to_csv(path, sep="\t", index=False)
    return path


def make_maps(count=24):
    labels = np.asarray(make_atlas().dataobj)
    blobs = [ndimage.gaussian_filter((labels == int(i)).astype("f4"), 0.6) * (labels > 0) for i in IDS[:count]]
    return nibabel.Nifti1Image(np.stack(blobs, axis=3), AFFINE)
