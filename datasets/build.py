"""Build the directory of real data that the tests and benchmarks read, from the pinned sources in README.md.

Usage: python datasets/build.py DIRECTORY [CARD]...

It needs git and, for the card "bold", antspyx and dcm2niix. A card whose subfolder exists is left alone, so run it
again to resume.
"""

import io
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from scipy import sparse
from scipy.io import loadmat
from scipy.stats import gmean

from nilearn_glag import read_timeseries

COMMITS = {
    "ColeLab/ActflowToolbox": "dfacbcb65af769159a4ffb3fab2d1710035fe59f",
    "JRam02/conn_fingerprint_neurodev": "9e1c0c0ac0fd17c86a38d69bc71738897b8e53b3",
    "NeuroDataDesign/fngs-archive": "816daa8e715c7ad06c90d9058310d2e202de093b",
    "neurodata/neuroparc": "5a5e7469671e65cb58087c47b69d0edb71dc2966",
    "PennLINC/xcp_d": "e38d9019622456a909dce2e0d93e149597979aa9",
    "ReproBrainChart/NKI_BIDS": "bab51ce24b6b823a847dc1f9578f725d8161d789",
    "ReproBrainChart/NKI_fMRIPrep-Func": "600af0d7d050ee47bc25ecf8a989c6b3bd8ade67",
    "XinhuiLi/PipelineAgreement": "64c29d8409e7a371c6247988e186299d77d91c7f",
    "datalad/example-dicom-functional": "074ec8da288f9912a485b972006052d714d2922f",
    "hanzh346/BrainGNN_Pytorch": "eef3463f49bdd834b3fae198c63e7728042ada27",
    "hypercoil/hypercoil": "295978e7d24b64dce2b75ecc6d1672f305154862",
    "ins-amu/SipEtAl_RegionalDifferencesInRsFMRI": "1528803d5798ec2dedad8a26106d3dd1774355b4",
    "jovo/FastApproximateQAP": "08854a8edfe8881003b11fe4433dec8f0c8217ed",
    "neuroconductor/kirby21.mricloud": "b42e369d6e8f2500186a0a061a3423e28f7ccf91",
    "neurodata/bgm": "3cc3cac05c8de90c90ec723dd116c83ed812db45",
    "pedromargolles/pyDecNef": "e8ea60525939f7e9bf9c7a5f2d171a1e1f06f166",
    "preprocessed-connectomes-project/abide": "fda1ec5d3f53eb97d94352e779f37c3ce46caee1",
    "sidchop/STAGES_rs-fMRI": "499a2f10d7a445b221fc3172055b41f4d760941b",
}
# The files that are used as they were published, by the ID that git gives their content.
UNCHANGED_FILES = pd.read_table(Path(__file__).with_name("unchanged.tsv"))
HCP_REPOSITORY = "ins-amu/SipEtAl_RegionalDifferencesInRsFMRI"
HCP_RUNS = ("REST1-LR", "REST1-RL", "REST2-LR", "REST2-RL")
STAGES_SUBJECTS = (
    *("007", "010", "014", "018", "021", "025", "030", "033", "035", "037c", "040c", "044"),
    *("047", "048", "050", "051", "056", "061", "066", "067", "073c", "075c", "083c", "004"),
)
CORR_SUBJECT_COUNTS = {"NYU": 30, "UPSM": 16}
CLONE_DIRECTORY = tempfile.TemporaryDirectory()


def run_git(source_directory: Path, *words: str) -> bytes:
    """Run git in a directory, and return what it prints."""
    return subprocess.check_output(["git", "-C", source_directory, *words])


@cache
def clone_repository(repository: str) -> Path:
    """Fetch the pinned commit's listing. git then fetches a file when it is first read."""
    source_directory = Path(tempfile.mkdtemp(dir=CLONE_DIRECTORY.name))
    run_git(source_directory, "init", "--quiet")
    run_git(
        source_directory, "config", "maintenance.auto", "false"
    )  # Each file is a fetch of its own, which would set it off.
    run_git(source_directory, "remote", "add", "origin", f"https://github.com/{repository}")
    run_git(source_directory, "fetch", "--quiet", "--depth=1", "--filter=blob:none", "origin", COMMITS[repository])
    return source_directory


def open_repository_file(repository: str, path: str) -> io.BytesIO:
    """Return a file of the pinned commit."""
    return io.BytesIO(run_git(clone_repository(repository), "cat-file", "blob", f"{COMMITS[repository]}:{path}"))


def check_out_directory(repository: str, source_directory: str) -> Path:
    """Return a directory of the pinned commit. Its files come in one fetch, as thousands of DICOM files must."""
    run_git(clone_repository(repository), "sparse-checkout", "set", source_directory)
    run_git(clone_repository(repository), "checkout", "--quiet", COMMITS[repository])
    return clone_repository(repository) / source_directory


def list_repository_directory(repository: str, source_directory: str) -> list[str]:
    """Return the sorted names in a directory of the pinned commit."""
    listing = run_git(
        clone_repository(repository), "ls-tree", "--name-only", f"{COMMITS[repository]}:{source_directory}"
    )
    return sorted(listing.decode().splitlines())


def save_subject(path: Path, scans: list[np.ndarray], **known: object) -> None:
    """Save a cohort's subject: centred scans in half precision, as scan1, scan2, ..."""
    centered = {f"scan{k}": (scan - scan.mean(axis=0)).astype(np.float16) for k, scan in enumerate(scans, 1)}
    np.savez_compressed(path, **centered, **known)


def load_hcp_run(subject: str, run: str) -> np.ndarray:
    """Return one run in 68 regions, as DiCER denoised it."""
    return np.load(open_repository_file(HCP_REPOSITORY, f"study/data/{subject}/rfMRI_{run}_dicer.npz"))["data"].T


def list_hcp_subjects() -> list[str]:
    """Return the labels of the subjects in 68 regions."""
    return [name for name in list_repository_directory(HCP_REPOSITORY, "study/data") if name.isdigit()]


def build_hcp_dk68(out: Path) -> None:
    """Three runs of each of the first ten subjects."""
    lookup = np.genfromtxt(open_repository_file(HCP_REPOSITORY, "hcp-proc/etc/lut.dk.ctx.txt"), str, usecols=2)
    np.savetxt(out / "region_names.txt", lookup[1:], "%s")  # The first label is the background.
    for subject in list_hcp_subjects()[:10]:
        for run in HCP_RUNS[:3]:
            np.save(out / f"sub-{subject}_{run}.npy", load_hcp_run(subject, run).astype(np.float32))


def build_hcp_cohort(out: Path) -> None:
    """Thirty subjects, numbered by their index among all."""
    subjects = list_hcp_subjects()
    for number in (*range(10), *range(22, 42)):
        structure = np.loadtxt(
            open_repository_file(HCP_REPOSITORY, f"study/data/{subjects[number]}/weights.txt"), np.float32
        )
        runs = [load_hcp_run(subjects[number], run) for run in HCP_RUNS]
        save_subject(out / f"sub-{number:03}.npz", runs, structure=structure)


def build_hcp_glasser360(out: Path) -> None:
    """One run of each of six subjects."""
    for subject in (100206, 100408, 108020, 108222, 117930, 118124):
        path = f"examples/HCP_example_data/HCP_example_restrun1_subj{subject}_data.h5"
        with h5py.File(open_repository_file("ColeLab/ActflowToolbox", path)) as file:
            np.save(out / f"sub-{subject}_restrun1.npy", file["restdata"][:].T.astype(np.float32))


def build_stages_cohort(out: Path) -> None:
    """Every visit of 24 people, numbered 1, 3, 5, ..."""
    repository, source_directory = "sidchop/STAGES_rs-fMRI", "data/timeseries"
    names = list_repository_directory(repository, source_directory)
    for place, person in enumerate(STAGES_SUBJECTS):
        visits = [name for name in names if name.startswith(f"ts_sub-{person}_")]
        scans = [np.loadtxt(open_repository_file(repository, f"{source_directory}/{name}")).T for name in visits]
        save_subject(out / f"sub-{2 * place + 1:03}.npz", scans)


def build_abide_cohort(out: Path) -> None:
    """Every third or fourth subject of four sites, numbered by their index in the site."""
    repository, source_directory = "hanzh346/BrainGNN_Pytorch", "data/ABIDE_pcp/cpac/filt_noglobal"
    table = open_repository_file("preprocessed-connectomes-project/abide", "Phenotypic_V1_0b_preprocessed1.csv")
    phenotypes = pd.read_csv(table, index_col="FILE_ID")
    for site, step in {"Caltech": 4, "NYU": 4, "OHSU": 3, "UM_1": 4}.items():
        names = [
            name
            for name in list_repository_directory(repository, source_directory)
            if re.fullmatch(rf"{site}_\d+_rois_cc200.1D", name)
        ]
        for number in range(0, len(names), step):
            known = phenotypes.loc[names[number].removesuffix("_rois_cc200.1D")]
            scan = np.loadtxt(open_repository_file(repository, f"{source_directory}/{names[number]}"))
            path = out / f"{site.replace('_', '')}-{number:03}.npz"
            save_subject(path, [scan], group=known["DX_GROUP"], mean_fd=known["func_mean_fd"])


def build_nki_cohort(output_directory: Path) -> None:
    """Save the raw float32 intensities of each NKI pilot subject who has both sessions."""
    repository, directory = "NeuroDataDesign/fngs-archive", "data_processing/fngs_v1/npz_files"
    for name in list_repository_directory(repository, directory):
        if match := re.fullmatch(r"NKI_(\d+)_2_rest_desikan_2mm\.npz", name):
            paths = [f"{directory}/NKI_{match[1]}_{session}_rest_desikan_2mm.npz" for session in (1, 2)]
            test, retest = (
                np.load(open_repository_file(repository, path))["roi_data"].T.astype(np.float32) for path in paths
            )
            np.savez_compressed(output_directory / f"sub-{match[1]}.npz", scan1=test, scan2=retest)


def build_corr_cohort(output_directory: Path) -> None:
    """Save the first subjects of each CoRR site, with each scan divided by its regions' mean standard deviation."""
    repository = "JRam02/conn_fingerprint_neurodev"
    names = list_repository_directory(repository, "CoRR")
    for site, subject_count in CORR_SUBJECT_COUNTS.items():
        suffix = f"_{site}_Shen_268Parcels_rest_session_1.txt"
        stems = [name.removesuffix("1.txt") for name in names if name.endswith(suffix)]
        for index, stem in enumerate(stems[:subject_count]):
            scans = [np.loadtxt(open_repository_file(repository, f"CoRR/{stem}{session}.txt")) for session in (1, 2)]
            save_subject(
                output_directory / f"{site}-{index:03}.npz", [scan / scan.std(axis=0).mean() for scan in scans]
            )


def build_kirby21(out: Path) -> None:
    """Two visits of each of eight subjects, turned so that the rows are volumes."""
    for subject in (127, 142, 239, 346, 422, 492, 501, 505):
        for visit in (1, 2):
            path = out / f"sub-{subject}_ses-{visit}_timeseries.tsv"
            path.write_bytes(
                open_repository_file("neuroconductor/kirby21.mricloud", f"inst/visit_{visit}/{subject}/tc.txt").read()
            )
            signals = read_timeseries(path, transpose=True)
            names = [name.removesuffix(".1") for name in signals]  # Two names occur twice, and tests rely on that.
            signals.to_csv(path, sep="\t", header=names, index=False, na_rep="nan", float_format="%.7g")


def build_celegans(out: Path) -> None:
    """The chemical and the electrical connectome."""
    arrays = loadmat(open_repository_file("jovo/FastApproximateQAP", "data/elegans/elegans_connectomes.mat"))
    chemical, electrical = (sparse.coo_array(arrays[name]).toarray().astype(np.int16) for name in ("Achem", "Agap"))
    np.savez_compressed(out / "varshney2011.npz", chemical=chemical, electrical=electrical)


def build_bold(out: Path) -> None:
    """Person A's two runs and person B's one, in MNI space, and the start of a run as the scanner wrote it."""
    from images import load_dicom_run, normalize_to_mni

    session = check_out_directory("pedromargolles/pyDecNef", "1.model_construction/sub-1/data/raw/func")
    people = {
        "A": [load_dicom_run(session / run, 140) for run in ("run_1", "run_2")],
        "B": [load_dicom_run(check_out_directory("datalad/example-dicom-functional", "dicoms"), 100)],
    }
    people["A"][1].slicer[..., :50].to_filename(out / "person-A_run-2_native.nii.gz")
    for person, runs in people.items():
        for number, image in enumerate(normalize_to_mni(runs), 1):
            image.to_filename(out / f"person-{person}_run-{number}_mni.nii.gz")


def build_nki(out: Path) -> None:
    """Save the T1 ratings, the participants table without its phenotypes, and each subject's test and retest run."""
    ratings = "study-NKI_desc-T1_qc.tsv"
    (out / ratings).write_bytes(open_repository_file("ReproBrainChart/NKI_BIDS", ratings).read())

    name = "study-NKI_desc-participants.tsv"
    visits = pd.read_table(open_repository_file("ReproBrainChart/NKI_BIDS", name), dtype=str)
    visits.iloc[:, :5].reindex(columns=visits.columns).to_csv(out / name, sep="\t", index=False)

    runs = pd.read_table(
        open_repository_file("ReproBrainChart/NKI_fMRIPrep-Func", "study-NKI_desc-func_qc.tsv"), dtype=str
    )
    runs = runs[(runs["task"] == "rest") & runs["acq"].str.fullmatch("645(VARIANT.*)?", na=False)]
    stems = "task-rest_acq-" + runs.groupby(["sub", "ses"])["acq"].min()
    retests = visits[visits["session_id"] == "TRT"]
    pairs = [
        (subject, wave, "TRT", stems.get((subject, wave)), stems.get((subject, "TRT")))
        for subject, wave in zip(retests["participant_id"], retests["wave"], strict=True)
    ]
    table = pd.DataFrame(pairs, columns=["subject", "test_session", "retest_session", "test_stem", "retest_stem"])
    table.dropna().to_csv(out / "nki_trt_pairs_acq645.tsv", sep="\t", index=False)


# Each conversion, with the `compute_numeric_checksum` of the copy on which the manual's figures were measured.
CONVERTERS: dict[str, tuple[Callable[[Path], None], float | None]] = {
    "bold": (build_bold, None),
    "celegans": (build_celegans, 0.08184541),
    "cohorts/abide_cc200": (build_abide_cohort, 14.27714),
    "cohorts/corr_shen268": (build_corr_cohort, 0.3886953),
    "cohorts/hcp_dk68": (build_hcp_cohort, 2.372629),
    "cohorts/nki_desikan70": (build_nki_cohort, 2.094246),
    "cohorts/stages332": (build_stages_cohort, 1.650689),
    "hcp_dk68": (build_hcp_dk68, 0.7943771),
    "hcp_glasser360": (build_hcp_glasser360, 45.69459),
    "kirby21": (build_kirby21, 3.110449),
    "nki": (build_nki, None),
}
DATASET_NAMES = sorted({*UNCHANGED_FILES["card"], *CONVERTERS})


def compute_numeric_checksum(source_directory: Path) -> float:
    """Return the typical step between the rows of a directory's matrices: a checksum that forgives rounding."""
    arrays = [np.load(path) for path in source_directory.glob("*.npy")]
    arrays += [array for path in source_directory.glob("*.npz") for array in np.load(path).values()]
    arrays += [pd.read_table(path).to_numpy() for path in source_directory.glob("*_timeseries.tsv")]
    steps = [np.diff(array.astype(float), axis=0) for array in arrays if array.ndim == 2]
    return float(gmean([np.nanmean(np.abs(step)) for step in steps]))


def build_dataset(card: str, out: Path) -> None:
    """Make a card's subfolder, which gets its name only when it is whole and checked."""
    unfinished = out.with_name(f".{out.name}.unfinished")
    shutil.rmtree(unfinished, ignore_errors=True)
    unfinished.mkdir(parents=True)
    for file in UNCHANGED_FILES[UNCHANGED_FILES["card"] == card].itertuples():
        (unfinished / file.name).write_bytes(run_git(clone_repository(file.repository), "cat-file", "blob", file.blob))
    if card in CONVERTERS:
        convert, expected = CONVERTERS[card]
        convert(unfinished)
        if expected and not np.isclose(compute_numeric_checksum(unfinished), expected, rtol=1e-5):
            raise ValueError(f"{unfinished} holds other numbers than those on which the manual's figures rest.")
    unfinished.rename(out)


def main(source_directory: Path, cards: list[str]) -> int:
    """Build each card that is not there yet, and return how many failed."""
    n_failed = 0
    for card in cards:
        try:
            if not (source_directory / card).exists():
                build_dataset(card, source_directory / card)
            print(f"{card}: ready")
        except (subprocess.CalledProcessError, ModuleNotFoundError, ValueError, KeyError) as error:
            print(f"{card}: failed. {error}", file=sys.stderr)
            n_failed += 1
    return n_failed


if __name__ == "__main__":
    if not sys.argv[1:] or not set(sys.argv[2:]) <= set(DATASET_NAMES):
        sys.exit(f"{__doc__}\nThe cards are {', '.join(DATASET_NAMES)}.")
    sys.exit(main(Path(sys.argv[1]), sys.argv[2:] or DATASET_NAMES))
