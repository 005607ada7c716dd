"""Simulated scans, images and BIDS directories with known answers."""

import json

import nibabel
import numpy as np
import pandas as pd

from nilearn_glag.datasets.simulation import simulate_signals, simulate_volumes
from nilearn_glag.datasets.simulation import simulate_sparse_precision as network

AFFINE = np.diag([6.0, 6, 6, 1])
AFFINE[:3, 3] = -33


def simulate_scans(regions=24, volumes=(300, 300), seed=0, memory=0.3):
    rng = np.random.default_rng(seed + 1000)
    return [simulate_signals(network(regions, seed), n, rng, memory) for n in volumes]


def to_labeled_frame(scan, names=None):
    return pd.DataFrame(scan, columns=names or [f"r{j}" for j in range(scan.shape[1])])


def make_atlas():
    """24 blocks of 12 voxels, with gaps in the labels, inside a margin of background."""
    blocks = (np.arange(24) * 2 + 1).reshape(4, 3, 2)
    return nibabel.Nifti1Image(np.pad(np.kron(blocks, np.ones((2, 2, 3))), 1).astype(np.int16), AFFINE)


def simulate_bold_image(signals, labels_img=None, seed=0, noise=0.1):
    labels_img = labels_img or make_atlas()
    labels = np.asarray(labels_img.dataobj).astype(int)
    volumes = simulate_volumes(labels, signals, noise, np.random.default_rng(seed), np.float32)
    return nibabel.Nifti1Image(volumes, labels_img.affine)


def simulate_fmriprep_confounds(volumes, seed=0):
    rng = np.random.default_rng(seed)
    table = {}
    for name in ["trans_x", "trans_y", "trans_z", "rot_x", "rot_y", "rot_z", "csf", "white_matter", "global_signal"]:
        values = pd.Series(rng.standard_normal(volumes))
        table |= {name: values, f"{name}_derivative1": values.diff()}
        table |= {f"{name}_power2": values**2, f"{name}_derivative1_power2": values.diff() ** 2}
    table["cosine00"] = np.cos(np.pi * np.arange(volumes) / volumes)
    table["framewise_displacement"] = np.r_[np.nan, np.full(volumes - 1, 0.1)]
    table["std_dvars"] = np.r_[np.nan, np.ones(volumes - 1)]
    return pd.DataFrame(table)


def write_fmriprep_run(root, stem, signals, seed=0, space="space-MNI152NLin6Asym_res-2"):
    subject, session = stem.split("_")[:2]
    directory = root / subject / session / "func"
    directory.mkdir(parents=True, exist_ok=True)
    image = directory / f"{stem}_{space}_desc-preproc_bold.nii.gz"
    simulate_bold_image(signals, seed=seed).to_filename(image)
    (directory / f"{stem}_{space}_desc-preproc_bold.json").write_text(json.dumps({"RepetitionTime": 0.645}))
    confounds = simulate_fmriprep_confounds(len(signals), seed)
    confounds.to_csv(directory / f"{stem}_desc-confounds_timeseries.tsv", sep="\t", index=False, na_rep="n/a")
    return image


def write_xcpd_cohort(root, subjects, regions=12, volumes=200):
    for number in range(1, subjects + 1):
        for session, scan in enumerate(simulate_scans(regions, (volumes, volumes), seed=number), 1):
            directory = root / f"sub-{number:02}" / f"ses-{session}" / "func"
            directory.mkdir(parents=True)
            name = f"sub-{number:02}_ses-{session}_task-rest_space-fsLR_seg-Test_stat-mean_timeseries.tsv"
            to_labeled_frame(scan).to_csv(directory / name, sep="\t", index=False)
    return root
