"""Misplaced heads that are found and repaired, beside the false alarms.

Usage: python pipelines/benchmark_registration.py [positions] [networks]

The images are real. The differences between visits, and the faults, are simulated: see image_faults.py.
"""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import nibabel
import numpy as np
from image_faults import (
    FLIP_AFFINE,
    crop_axial_range,
    load_mean_image,
    sample_rigid_transform,
    simulate_retest_image,
    transform_volume,
)
from real_data import get_data_directory
from scipy.signal import detrend
from timing import print_table

from nilearn_glag import CollaborativeGraphicalLasso, Settings
from nilearn_glag.io.sources import Source
from nilearn_glag.maskers.parcellation import Parcellation, load_parcellation
from nilearn_glag.registration.affine import (
    Volume,
    compute_mean_displacement,
    register_volume,
    resample_to_working_grid,
)
from nilearn_glag.registration.diagnosis import diagnose_registration
from nilearn_glag.registration.image_features import MeanImageFeatures
from nilearn_glag.workflows.extraction import extract_scans
from nilearn_glag.workflows.jobs import ignore_progress

IDENTITY_AFFINE = np.eye(4)
SEEDS = range(200, 206)
MAX_REGISTRATION_ERROR_MM = 2.5  # A simulated visit's own distortion moves the head by 1 mm on average.
FINE_GRID = Volume(np.zeros((91, 109, 91)), nibabel.affines.from_matvec(2 * np.eye(3), [-90, -126, -72]))
Trial = tuple[
    str, list[Volume], list[np.ndarray | None]
]  # The kind, the images, and each one's true move if it has one.


def build_unmasked_image(native: Volume, normalized: Volume) -> Volume:
    """Return a whole head, with scalp and neck, on the normalised image of the same run. No other image has those."""
    own_result, peer_result = (
        MeanImageFeatures(resample_to_working_grid(normalized)),
        MeanImageFeatures(resample_to_working_grid(native)),
    )
    move = register_volume(own_result.outline_target, peer_result.outline, IDENTITY_AFFINE).affine
    for target, volume in [(own_result.outline_target, peer_result.outline)] * 2 + [
        (own_result.anatomy_target, peer_result.anatomy)
    ] * 3:
        move = register_volume(target, volume, move, rigid=False).affine
    return transform_volume(native, np.linalg.inv(move), normalized)


def generate_trials(first: Volume, second: Volume, other_subject: Volume, native: Volume, seed: int) -> Iterator[Trial]:
    """Yield each kind once. The faulty image comes first for odd seeds, unless it is flipped and has one partner."""
    rng = np.random.default_rng(seed)
    session, third = simulate_retest_image(second, rng), simulate_retest_image(first, rng)

    def pair(kind: str, image: Volume, move: np.ndarray | None) -> Trial:
        order = -1 if seed % 2 else 1
        return kind, [first, image][::order], [IDENTITY_AFFINE, move][::order]

    yield pair("intact", session, IDENTITY_AFFINE)
    yield pair("intact, visits differ 1.5 times more", simulate_retest_image(second, rng, 1.5), IDENTITY_AFFINE)
    yield pair(
        "intact, top and bottom cut",
        crop_axial_range(session, rng.uniform(-45, -15), rng.uniform(55, 75)),
        IDENTITY_AFFINE,
    )
    yield pair("intact, on a 2 mm grid", transform_volume(session, IDENTITY_AFFINE, FINE_GRID), IDENTITY_AFFINE)
    yield pair("intact, another person", simulate_retest_image(other_subject, rng), IDENTITY_AFFINE)
    yield "intact, alone", [session], [IDENTITY_AFFINE]
    for mm, degrees in ((4, 0), (6, 0), (12, 0), (20, 0), (0, 6), (2, 10), (10, 15)):
        move = sample_rigid_transform(rng, mm, degrees)
        yield pair(f"shifted {mm} mm, tilted {degrees}°", transform_volume(session, move), move)
    move = sample_rigid_transform(rng, 10, 5)
    yield pair("shifted 10 mm, on a 2 mm grid", transform_volume(session, move, FINE_GRID), move)
    yield "shifted 10 mm, alone", [transform_volume(session, move)], [move]
    yield (
        "shifted 10 mm, two of three",
        [transform_volume(session, move), transform_volume(third, move), first],
        [move, move, IDENTITY_AFFINE],
    )
    yield "flipped, second of two", [first, transform_volume(session, FLIP_AFFINE)], [IDENTITY_AFFINE, FLIP_AFFINE]
    yield "flipped, first of two", [transform_volume(session, FLIP_AFFINE), first], [FLIP_AFFINE, IDENTITY_AFFINE]
    yield (
        "flipped, first of three",
        [transform_volume(session, FLIP_AFFINE), first, third],
        [FLIP_AFFINE, IDENTITY_AFFINE, IDENTITY_AFFINE],
    )
    yield (
        "flipped and shifted 10 mm",
        [first, transform_volume(session, move @ FLIP_AFFINE)],
        [IDENTITY_AFFINE, move @ FLIP_AFFINE],
    )
    yield pair("native space", transform_volume(native, sample_rigid_transform(rng, 10, 5)), None)


def classify_outcome(images: list[Volume], truth: list[np.ndarray | None], support: Volume) -> str:
    """Return "right", "flagged" (kept out, or said to be in doubt), "false alarm" or "misled"."""
    found = diagnose_registration(dict(enumerate(map(resample_to_working_grid, images))), support, in_mni=True).values()
    if all(move is IDENTITY_AFFINE for move in truth):
        return "right" if all(position.status in ("in place", "unchecked") for position in found) else "false alarm"
    points, right = support.sample_positions(support.values), []
    for position, move in zip(found, truth, strict=True):
        if move is None or position.status == "unusable":
            right.append(move is None and position.status == "unusable")
        else:
            applied = position.affine if position.status == "repaired" else IDENTITY_AFFINE
            right.append(compute_mean_displacement(points, applied, move) < MAX_REGISTRATION_ERROR_MM)
    warned = any(p.status in ("unusable", "doubtful") or p.is_flip_ambiguous or p.is_shift_ambiguous for p in found)
    return "right" if all(right) else "flagged" if warned else "misled"


def benchmark_diagnosis(directory: Path, parcellation: Parcellation) -> None:
    """Judge the decisions on mean images."""
    a = [load_mean_image(directory / f"person-A_run-{run}_mni.nii.gz") for run in (1, 2)]
    b = [load_mean_image(directory / "person-B_run-1_mni.nii.gz", half) for half in (slice(50), slice(50, None))]
    native = load_mean_image(directory / "person-A_run-2_native.nii.gz")
    whole = build_unmasked_image(native, a[1])
    for title, people in {
        "Masked heads": [(*a, b[0]), (*b, a[0])],
        "A head without a mask": [(whole, whole, b[0])],
    }.items():
        counts: dict[str, Counter] = defaultdict(Counter)
        for person in people:
            for seed in SEEDS:
                for kind, images, truth in generate_trials(*person, native, seed):
                    counts[kind][classify_outcome(images, truth, parcellation.support)] += 1
        columns = "right", "flagged", "misled", "false alarm"
        print_table(title, [{"kind": kind} | {name: count[name] for name in columns} for kind, count in counts.items()])


def benchmark_connectomes(directory: Path, parcellation: Parcellation) -> None:
    """Correlate the shared network with that of the intact runs, without the repair and with it."""
    first, second = (nibabel.load(directory / f"person-A_run-{run}_mni.nii.gz") for run in (1, 2))
    volumes, rng = np.moveaxis(second.get_fdata(dtype="f4"), 3, 0), np.random.default_rng(SEEDS[0])

    def edges(scans: list[np.ndarray]) -> np.ndarray:
        present = np.isfinite(scans).all(axis=(0, 1))
        model = CollaborativeGraphicalLasso(0.1).fit(
            [detrend(np.nan_to_num(scan), axis=0)[:, present] for scan in scans]
        )
        matrix = np.full((len(present), len(present)), np.nan)
        matrix[np.ix_(present, present)] = model.shared_partial_correlation_
        return matrix[np.triu_indices(len(matrix), 1)]

    def correlate_edges(scans: list[np.ndarray]) -> float:
        own_result = edges(scans)
        return float(np.corrcoef(own_result[np.isfinite(own_result)], clean[np.isfinite(own_result)])[0, 1])

    intact = [parcellation.extract(image).values for image in (first, second)]
    clean, rows = edges(intact), []
    faults = {f"shifted {mm} mm": sample_rigid_transform(rng, mm) for mm in (2, 3, 6, 12)}
    for kind, move in (faults | {"tilted 10°": sample_rigid_transform(rng, 0, 10)}).items():
        values = np.stack([transform_volume(Volume(volume, second.affine), move).values for volume in volumes], axis=3)
        images = first, nibabel.Nifti1Image(values, second.affine)
        sources = [Source(Path(f"run{number}"), in_memory=image) for number, image in enumerate(images, 1)]
        checked = [one.scan.values for one in extract_scans(sources, parcellation, Settings(), None, ignore_progress)]
        as_found = [intact[0], parcellation.extract(images[1]).values]
        rows.append({"second run": kind, "unchecked": correlate_edges(as_found), "checked": correlate_edges(checked)})
    print_table("Correlation with the intact pair's network", rows)


if __name__ == "__main__":
    parts = {"positions": benchmark_diagnosis, "networks": benchmark_connectomes}
    for part in sys.argv[1:] or parts:
        parts[part](
            get_data_directory() / "bold", load_parcellation(get_data_directory() / "cc200_atlas" / "CC200.nii.gz")
        )
