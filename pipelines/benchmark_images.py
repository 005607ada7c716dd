"""Extraction, and one NKI-sized subject from files to report, against nilearn.

Usage: python pipelines/benchmark_images.py DIRECTORY [extraction] [subject] [surface]

DIRECTORY gets two simulated 2 mm runs of 900 volumes, 4.5 GB in all: HCP time series, painted into CC200 with noise.
nilearn needs about 7 GB of memory for them. "surface" needs only a simulated CIFTI run of 440 MB.
"""

import shutil
import sys
import zlib
from operator import itemgetter
from pathlib import Path

import nibabel
import numpy as np
from joblib import Parallel, delayed
from nilearn.image import resample_img
from real_data import get_data_directory
from scipy.stats import zscore
from timing import CLI_COMMAND, measure_command, print_table

from nilearn_glag.io.cifti import open_cifti

SHAPE, VOLUMES = (91, 109, 91), 900
AFFINE = np.array([[2.0, 0, 0, -90], [0, 2, 0, -126], [0, 0, 2, -72], [0, 0, 0, 1]])
ALPHA = 0.03
ROUNDS = 5
TIMING_TEMPLATE = (
    "import sys, time; {}; atlas, image, out = sys.argv[1:]; start = time.time(); {}; print(time.time() - start)"
)
MASKING_STATEMENT = "numpy.save(out, Masker(atlas, standardize=None).fit_transform(image))"
EXTRACTORS = {
    "inflating alone (isal)": (
        "from isal import igzip",
        "stream = igzip.open(image); all(iter(lambda: stream.read(2**20), b''))",
    ),
    "StreamingLabelsMasker": (
        "import numpy; from nilearn_glag import StreamingLabelsMasker as Masker",
        MASKING_STATEMENT,
    ),
    "NiftiLabelsMasker": ("import numpy; from nilearn.maskers import NiftiLabelsMasker as Masker", MASKING_STATEMENT),
}
REGISTRATION_QC_CODE = (
    "from nilearn_glag.maskers.parcellation import load_parcellation; "
    "from nilearn_glag.registration.qc import RegistrationQC; "
    "atlas = load_parcellation(sys.argv[1]); means = {k: atlas.extract(sys.argv[2 + k]).mean_image for k in (0, 1)}",
    "RegistrationQC(means, ['test', 'retest'], atlas.support, atlas.in_mni)",
)
SURFACE_READERS = {
    "nilearn_glag": (
        "import numpy, pathlib; from nilearn_glag.maskers.parcellation import load_parcellation",
        "numpy.save(out, load_parcellation(atlas).extract(pathlib.Path(image)).values)",
    ),
    "nibabel and pandas": (
        "import nibabel, numpy, pandas",
        "keys, values = nibabel.load(atlas).get_fdata()[0], nibabel.load(image).get_fdata(dtype='f4'); "
        "numpy.save(out, pandas.DataFrame(values.T).groupby(keys).mean().T)",
    ),
}
DECOMPRESSION_SCRIPT = """
import sys
from concurrent.futures import ThreadPoolExecutor
from isal import igzip
def inflate(image):
    stream = igzip.open(image)
    all(iter(lambda: stream.read(2**20), b""))
list(ThreadPoolExecutor(2).map(inflate, sys.argv[1:]))
"""
NILEARN_SCRIPT = """
import sys
from nilearn import connectome, maskers, plotting
atlas, out, alpha, *images = sys.argv[1:]
scans = [maskers.NiftiLabelsMasker(atlas, detrend=True, standardize="zscore_sample").fit_transform(i) for i in images]
model = connectome.GroupSparseCovariance(float(alpha))
coords = plotting.find_parcellation_cut_coords(atlas)
for k, precision in enumerate(model.fit(scans).precisions_.T):
    matrix = connectome.prec_to_partial(precision)
    plotting.plot_connectome(matrix, coords, edge_threshold="99%", output_file=f"{out}_brain{k}.png")
    plotting.plot_matrix(matrix).figure.savefig(f"{out}_matrix{k}.png")
"""


def write_run(path: Path, atlas: Path, signals: np.ndarray, seed: int) -> None:
    """Write a run volume by volume. Its voxels are zero outside an ellipsoid, so that it has NKI's size on disk."""
    labels = np.asarray(resample_img(atlas, AFFINE, SHAPE, interpolation="nearest").dataobj).astype(int)
    radii = sum((axis / (size - 1) * 2 - 1) ** 2 for axis, size in zip(np.indices(SHAPE), SHAPE, strict=True))
    header = nibabel.Nifti1Image(np.empty((1, 1, 1), np.float32), AFFINE).header
    header.set_data_shape((*SHAPE, len(signals)))
    header.set_data_offset(352)
    rng, deflate, partial = np.random.default_rng(seed), zlib.compressobj(1, wbits=31), path.with_suffix(".part")
    with partial.open("wb") as stream:
        stream.write(deflate.compress(header.binaryblock + bytes(4)))
        for values in signals:
            volume = np.r_[300, 1000 + 10 * values][labels] + 20 * rng.standard_normal(SHAPE)
            stream.write(deflate.compress(np.where(radii < 1.45, volume, 0).astype(np.float32).tobytes("F")))
        stream.write(deflate.flush())
    partial.rename(path)


def compare_readers(title: str, readers: dict[str, tuple[str, str]], directory: Path, atlas: Path, image: Path) -> None:
    """Time each reader's call alone, and compare the values of the last two. The memory is the whole process's."""
    rows = []
    for name, code in readers.items():
        runs = [
            measure_command(sys.executable, "-c", TIMING_TEMPLATE.format(*code), atlas, image, directory / name)
            for _ in range(3)
        ]
        rows.append(
            {"reader": name, "seconds": np.median([float(run["printed"]) for run in runs]), "MB": runs[0]["MB"]}
        )
    print_table(f"{title} of {image.stat().st_size / 1e9:.1f} GB", rows)
    own_result, peer_result = (np.load(directory / f"{name}.npy") for name in list(readers)[-2:])
    print(f"Largest relative difference: {np.abs(own_result / peer_result - 1).max():.1e}")


def benchmark_extraction(directory: Path, atlas: Path, images: list[Path]) -> None:
    """Read one volume run, and time the check of two runs' positions apart from reading them."""
    compare_readers("One run", EXTRACTORS, directory, atlas, images[0])
    seconds = float(
        measure_command(sys.executable, "-c", TIMING_TEMPLATE.format(*REGISTRATION_QC_CODE), atlas, *images)["printed"]
    )
    print(f"Checking the positions of two runs: {seconds:.2f} s")


def benchmark_surface(directory: Path) -> None:
    """Read a run of 91,282 grayordinates and 1,200 volumes, with 360 regions. Both are random."""
    models = open_cifti(get_data_directory() / "atlases" / "atlas-Tian_space-fsLR_den-32k_dseg.dlabel.nii")[1]
    atlas, run, rng = directory / "atlas.dscalar.nii", directory / "run.dtseries.nii", np.random.default_rng(0)
    if not run.exists():
        keys = rng.integers(1, 361, (1, len(models))).astype(np.float32)
        nibabel.Cifti2Image(keys, (nibabel.cifti2.ScalarAxis(["keys"]), models)).to_filename(atlas)
        values = 100 + rng.random((1200, len(models)), np.float32)
        nibabel.Cifti2Image(values, (nibabel.cifti2.SeriesAxis(0, 0.72, len(values)), models)).to_filename(run)
    compare_readers("One CIFTI run", SURFACE_READERS, directory, atlas, run)


def benchmark_subject(directory: Path, atlas: Path, images: list[Path]) -> None:
    """Time whole processes, start-up included. Inflating and the fit take turns, and each one's median run counts."""
    rounds = []
    for _ in range(ROUNDS):
        shutil.rmtree(directory / "fit", ignore_errors=True)
        commands = (
            [sys.executable, "-c", DECOMPRESSION_SCRIPT],
            [*CLI_COMMAND, "fit", "--atlas", atlas, "-o", directory / "fit"],
        )
        rounds.append([measure_command(*command, *images) for command in commands])
    inflating, own_result = (sorted(runs, key=itemgetter("seconds"))[ROUNDS // 2] for runs in zip(*rounds, strict=True))
    peer_result = measure_command(
        sys.executable, "-W", "ignore", "-c", NILEARN_SCRIPT, atlas, directory / "nilearn", ALPHA, *images
    )
    jobs = {"inflating both at once": inflating, "nilearn-glag fit": own_result, f"nilearn, alpha {ALPHA}": peer_result}
    rows = [{"job": name} | figures for name, figures in jobs.items()]
    print_table("From two images to a report", rows)


def ensure_simulated_runs(directory: Path, atlas: Path, volume_count: int = VOLUMES) -> list[Path]:
    """Return the two volume runs, written unless they are there."""
    # No HCP run here is long enough for two, so two people's runs stand for a test and a retest.
    runs = sorted((get_data_directory() / "hcp_glasser360").glob("*.npy"))[1:3]
    signals = {
        directory / f"{session}.nii.gz": zscore(np.load(run)[:, np.r_[:100, 180:280]])[:volume_count]
        for session, run in zip(("test", "retest"), runs, strict=True)
    }
    Parallel(2)(
        delayed(write_run)(path, atlas, signals[path], k) for k, path in enumerate(signals) if not path.exists()
    )
    return list(signals)


if __name__ == "__main__":
    directory, atlas = Path(sys.argv[1]), get_data_directory() / "cc200_atlas" / "CC200.nii.gz"
    directory.mkdir(parents=True, exist_ok=True)
    for part in sys.argv[2:] or ("extraction", "subject", "surface"):
        if part == "surface":
            benchmark_surface(directory)
        else:
            {"extraction": benchmark_extraction, "subject": benchmark_subject}[part](
                directory, atlas, ensure_simulated_runs(directory, atlas)
            )
