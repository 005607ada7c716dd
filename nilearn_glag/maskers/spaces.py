"""The reference space of an atlas or a run, from its file name."""

import re
from collections.abc import Callable
from pathlib import Path

from nilearn_glag.exceptions import UnusableScanError
from nilearn_glag.io.bids import parse_entities

MNI, FSAVERAGE, SCANNER = "MNI", "fsaverage", "the scanner's"
# These differ by a few mm, less than a parcel. IXI549Space is SPM's.
ADULT_MNI = re.compile(r"(?i)MNI(152.*|305|Colin27|\?)?|IXI549Space")
UNSPECIFIED_SPACES = ("template", "standard")  # Whichever template C-PAC or FSL was given.
NATIVE_SPACES = {
    **dict.fromkeys(("T1w", "T2w", "anat", "ACPC", "individual"), "T1w"),
    **dict.fromkeys((SCANNER, "func", "boldref", "sbref", "run", "scanner", "orig", "native"), SCANNER),
    "fsnative": "fsnative",
}
AFNI_NATIVE_VIEW = re.compile(r"\+(orig|acpc)\.")


def parse_space(path: Path) -> str | None:
    """Return the space that a file's name states. fMRIPrep states none for the scanner's, or the T1w image's."""
    entities = parse_entities(path)
    if "space" in entities or "tpl" in entities:
        space = entities.get("space") or entities["tpl"]
        return None if space in UNSPECIFIED_SPACES else space
    if "sub" in entities and re.search(r"_(dseg|probseg)\.nii", path.name):
        return "T1w"
    from_fmriprep = "sub" in entities and "_desc-preproc_bold.nii" in path.name
    return SCANNER if from_fmriprep or AFNI_NATIVE_VIEW.search(path.name) else None


def get_space_family(space: str | None) -> str | None:
    """Return one name for all the spaces in which the same atlas can be used."""
    if space is None:
        return None
    if ADULT_MNI.fullmatch(space):
        return MNI
    return FSAVERAGE if space.startswith(FSAVERAGE) else NATIVE_SPACES.get(space, space)


def check_space(
    run: Path, atlas_name: str, atlas_space: str | None, atlas_subject: str | None, is_on_atlas_grid: Callable[[], bool]
) -> None:
    """Reject a run whose file name gives a different space than the atlas's.

    An atlas without a space is assumed to be in a template space, unless it is on the run's grid.
    """
    space = parse_space(run)
    if space is None:
        return
    if atlas_space is None:
        if space in NATIVE_SPACES and space != "fsnative" and not is_on_atlas_grid():
            raise UnusableScanError(
                f"{run} is in {space} space, a native space, but {atlas_name} is not known to be in it. Use "
                "the run in the atlas's space or, if the atlas is native, put space-T1w or space-func in its name.",
                code="space_mismatch",
            )
    elif get_space_family(space) != get_space_family(atlas_space):
        raise UnusableScanError(
            f"{run} is in {space} space, but {atlas_name} is in {atlas_space} space. Use the run in that space "
            "(fMRIPrep's --output-spaces), or an atlas in its own.",
            code="space_mismatch",
        )
    elif space in NATIVE_SPACES and atlas_subject and atlas_subject != parse_entities(run).get("sub", atlas_subject):
        raise UnusableScanError(
            f"{run} is in native space, but {atlas_name} belongs to sub-{atlas_subject}. Use this subject's atlas.",
            code="space_mismatch",
        )
