"""BIDS file names, and the files that belong with a scan. The order of a name's entities is ignored."""

import json
import re
from fnmatch import fnmatchcase
from pathlib import Path

from nilearn_glag.exceptions import FileFormatError
from nilearn_glag.io.files import normalize_text, read_text

RUN_ENTITIES = ("sub", "ses", "task", "acq", "ce", "rec", "dir", "run")
INDEX_ENTITIES = ("run", "echo", "res")  # Integers, whose leading zeros are ignored.
MAX_TR_SECONDS = 30  # A larger value is in milliseconds.

type JsonValue = str | float | bool | list[JsonValue] | dict[str, JsonValue] | None


def parse_entities(path: Path) -> dict[str, str]:
    """Return the key-value pairs of a BIDS file name."""
    return dict(re.findall(r"(?:^|_)([a-zA-Z]+)-([^_]+)(?=_)", normalize_text(path.name)))


def get_suffix_with_extension(path: Path) -> str:
    """Return what follows the entities: the suffix with its extension, such as "bold.nii.gz"."""
    return path.name.rpartition("_")[2]


def match_bids_pattern(path: Path, pattern: str) -> bool:
    """Return whether a name has the entities and suffix of a pattern such as "*_desc-preproc_bold.nii*".

    Values and suffix may have wildcards. Hidden files, such as macOS's "._" copies, never match.
    """
    if path.name.startswith(".") or not fnmatchcase(
        get_suffix_with_extension(path), get_suffix_with_extension(Path(pattern))
    ):
        return False
    entities = parse_entities(path)
    return all(
        key in entities and fnmatchcase(entities[key], value) for key, value in parse_entities(Path(pattern)).items()
    )


def find_files(directory: Path, pattern: str) -> list[Path]:
    """Return the files in a directory that `match_bids_pattern` accepts, in order of name."""
    return sorted(
        path
        for path in directory.glob("*" + get_suffix_with_extension(Path(pattern)).lstrip("*"))
        if match_bids_pattern(path, pattern)
    )


def get_run_entities(path: Path) -> dict[str, str]:
    """Return the entities that identify a file's run."""
    return {key: value for key, value in _parse_normalized_entities(path).items() if key in RUN_ENTITIES}


def find_associated_file(scan: Path, pattern: str, same: tuple[str, ...] = ()) -> Path | None:
    """Return the file beside a scan that matches ``pattern`` and describes the same run, if there is one.

    The entities in ``same`` must be equal too.
    """
    entities = _parse_normalized_entities(scan)
    if "sub" not in entities:
        return None

    def is_same_run(path: Path) -> bool:
        candidate_entities = _parse_normalized_entities(path)
        keys = {*RUN_ENTITIES, *same, *(candidate_entities.keys() - {"desc"})}
        return all(candidate_entities.get(key) == entities.get(key) for key in keys)

    return max(filter(is_same_run, find_files(scan.parent, pattern)), key=_count_entities, default=None)


def get_sidecar_path(path: Path) -> Path:
    """Return the path of a file's own JSON sidecar, which may not exist."""
    return path.with_name(re.sub(r"(?i)(\.([dp]tseries|func))?\.\w+(\.gz)?$", "", path.name) + ".json")


def find_inherited_sidecars(path: Path) -> list[Path]:
    """Return the sidecars that apply to a file by BIDS's inheritance principle. Later ones override earlier ones."""
    entities = _parse_normalized_entities(path)
    suffix = get_suffix_with_extension(path).partition(".")[0]
    found = []
    for directory in _list_inheritance_directories(path) if "sub" in entities else []:
        candidates = [
            file
            for file in find_files(directory, "*.json")
            if get_suffix_with_extension(file).partition(".")[0] == suffix
        ]
        applicable = [file for file in candidates if _is_applicable_sidecar(file, entities)]
        found += sorted(applicable, key=_count_entities)
    own_sidecar = get_sidecar_path(path).absolute()
    return [file for file in found if file != own_sidecar] + ([own_sidecar] if own_sidecar.is_file() else [])


def read_json(path: Path) -> dict[str, JsonValue]:
    """Read a file that contains a JSON object."""
    try:
        content = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise FileFormatError(f"{path} is not valid JSON ({error}). Correct it.", code="invalid_json") from None
    if not isinstance(content, dict):
        raise FileFormatError(f"{path} must hold a JSON object. Correct it.", code="invalid_json")
    return content


def read_metadata(path: Path) -> dict[str, JsonValue]:
    """Return the keys of all the sidecars that apply to a file."""
    return {key: value for sidecar in find_inherited_sidecars(path) for key, value in read_json(sidecar).items()}


def get_dataset_root(path: Path) -> Path:
    """Return the parent of the directory of a file's subject or, if it is in none, the file's own directory."""
    return _list_inheritance_directories(path)[0] if "sub" in parse_entities(path) else path.absolute().parent


def find_dataset_description(path: Path) -> Path | None:
    """Return the description of the data set that contains a file, if there is one."""
    description = get_dataset_root(path) / "dataset_description.json"
    return description if description.is_file() else None


def read_repetition_time(scan: Path) -> float | None:
    """Return the sidecars' repetition time in seconds. Image headers are too often wrong to be used."""
    sidecars = {path: read_json(path) for path in reversed(find_inherited_sidecars(scan))}
    for key in ("RepetitionTime", "SamplingFrequency"):
        for path, metadata in sidecars.items():
            value = metadata.get(key)
            if value is None or (key, value) == ("SamplingFrequency", "TR"):
                continue
            is_period = key == "RepetitionTime" or "Setting" in metadata  # HALFpipe's SamplingFrequency is in seconds.
            if isinstance(value, int | float) and value > 0 and (value if is_period else 1 / value) < MAX_TR_SECONDS:
                return value if is_period else round(1 / value, 9)
            unit = "seconds" if is_period else "Hz"
            raise FileFormatError(
                f"{path}: {key} is {value!r}, but it must be a number in {unit}. Correct it.",
                code="invalid_repetition_time",
            )
    return None


def _parse_normalized_entities(path: Path) -> dict[str, str]:
    return {key: value.lstrip("0") if key in INDEX_ENTITIES else value for key, value in parse_entities(path).items()}


def _count_entities(path: Path) -> int:
    return len(parse_entities(path))


def _is_applicable_sidecar(sidecar: Path, entities: dict[str, str]) -> bool:
    """Return whether a sidecar's name consists of a suffix and entities that the file has too."""
    candidate_entities = _parse_normalized_entities(sidecar)
    return len(candidate_entities) == sidecar.name.count("_") and candidate_entities.items() <= entities.items()


def _list_inheritance_directories(path: Path) -> list[Path]:
    """Return the directories from the dataset root down to the file's parent."""
    directories = path.absolute().parents
    subject = f"sub-{parse_entities(path)['sub']}"
    depth = next(
        (level + 1 for level, directory in enumerate(directories) if normalize_text(directory.name) == subject), 0
    )
    return [directories[level] for level in range(depth, -1, -1)]
