"""The formats of lookup tables that have no header, and XML atlases."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

import pandas as pd

from nilearn_glag.io.delimited_text import BLANK_LINE
from nilearn_glag.io.files import get_format_suffix, normalize_text, read_bytes, read_text, translate_decoding_errors

ID = r"(?P<id>\d+)"
NUMBER = r"(?:[ \t]+-?[\d.]+(?:e-\d+)?)"  # With the space before it.
WORD = r"(?![\d.-]+(?:\s|$)|[,;|])\S+"
WORDS = rf"{WORD}(?: +\S+)*?"
# One space may also lie inside a FreeSurfer name, but FreeSurfer's last column is 0 where MRtrix's is 255.
ABBREVIATION = r"(?!(?i:left|right)\s)\S+(?:[ \t]{2,}|\t| (?=.* 255$|Unknown ))"
COMMENT = re.compile(r"(?m)(^[ \t]*#|[ \t]#(?!\d))(?![0-9a-fA-F]{6}\b).*$")  # Not "Area #1", or the color #ff0000.
LITERAL_TEXT = r'\([^()]*\)|\[[^\[\]]*\]|"[^"]*"|, (?=[^\W\d])'  # Its commas are punctuation, not separators.
TABLE_ROW = r"[\t,;|]|^\d+\b(?![a-zA-Z_-])|\s\d+$"  # A separator, or a number at either end.
TABLE_HEADER = r"(?i)(?:name|label)s?[\t,;]|.*[\t,;] ?(?:name|label)s?(?:$|[\t,;])"
NAME_HEADING = re.compile(r"(?i)((roi|region|parcel)[ _]?)?(name|label)?s?|x|0")  # The last two are R's and pandas'.


@dataclass(frozen=True)
class LookupFormat:
    """A dialect of lookup table.

    The file consists of matches of ``entry``, which has the group "name" and, if there are labels, "id". ``accepts``
    is a further condition on the names. With ``has_aliases`` a label may be repeated, and its first name is used.
    """

    entry: str
    accepts: Callable[[pd.Series], bool] = lambda names: True
    has_aliases: bool = False


def _repeats_leading_numbers(names: pd.Series) -> bool:
    return bool(names.drop_duplicates().str.extract(r"(\d+)")[0].duplicated(keep=False).mean() > 0.5)


def _are_plain_names(names: pd.Series) -> bool:
    """Return whether most lines are not rows of a table. "Area 1" and "Area 2" are names, since their stem repeats."""
    rows = names[names.str.replace(LITERAL_TEXT, "~", regex=True).str.contains(TABLE_ROW)]
    stems = rows.str.extract(r"^([^\d\t,;|][^\t,;|]*) \d+$")[0]
    has_header = names.str.match(TABLE_HEADER).any()
    return not has_header and (2 * len(rows) < len(names) or bool(stems.notna().all() and not stems.is_unique))


# The first format that describes the whole file applies. A file that has none of them is a delimited table.
LOOKUP_FORMATS = {
    "ITK-SNAP": LookupFormat(rf'{ID}{NUMBER}{{6}}[ \t]+"(?P<name>.*)"'),
    "FSLeyes": LookupFormat(rf"{ID}{NUMBER}{{3,4}}[ \t]+(?P<name>{WORDS})"),
    "FreeSurfer": LookupFormat(rf"{ID}[ \t]+(?P<name>{WORD}){NUMBER}{{3,5}}", lambda names: names.is_unique),
    "MRtrix": LookupFormat(rf"{ID}[ \t]+{ABBREVIATION}(?P<name>{WORD}){NUMBER}{{4}}", has_aliases=True),
    "label, name and RGBA": LookupFormat(rf"{ID}[ \t]+(?P<name>{WORDS}){NUMBER}{{4}}"),
    "label, name and RGB": LookupFormat(rf"{ID}[ \t]+(?P<name>{WORDS}){NUMBER}{{3}}"),
    "Workbench": LookupFormat(rf"(?P<name>.+)\n{ID}{NUMBER}{{4}}"),
    "MRIcron": LookupFormat(rf"{ID} +(?P<name>{WORD}) +\d+", lambda names: names.is_unique),
    "names with area numbers": LookupFormat(r"(?P<name>\d+ [^\t\n]+)", _repeats_leading_numbers),
    "label and name": LookupFormat(rf'{ID}[.:)]? +(?:[-=:] +)?(?P<name>[^\s,;|"][^\t\n]*?)(?: +#[0-9a-fA-F]{{6}})?'),
    "names": LookupFormat(r"(?P<name>.+)", _are_plain_names),
}


def read_label_list(path: Path) -> pd.DataFrame | None:
    """Return the names, indexed by label if the file has labels, or None if it is a delimited table."""
    if get_format_suffix(path) == ".xml":
        return _build_name_table(_read_xml_labels(path))
    lines = [line.strip().rstrip(",;") for line in COMMENT.sub("", read_text(path)).splitlines()]
    text = "\n".join(line for line in lines if not (BLANK_LINE.fullmatch(line) or line.startswith("```")))
    for dialect in LOOKUP_FORMATS.values():
        entry = re.compile(f"(?m)^{dialect.entry}$")
        if not text or entry.sub("", text).strip():
            continue
        matches = list(entry.finditer(text))
        names = pd.Series([match["name"] for match in matches])
        if not dialect.accepts(names):
            continue
        if "id" not in entry.groupindex:
            names = names.str.strip('"')
            return pd.DataFrame({"name": list(names)[1 if NAME_HEADING.fullmatch(names[0]) else 0 :]})
        table = _build_name_table([(int(match["id"]), match["name"]) for match in matches])
        return table[~table.index.duplicated()] if dialect.has_aliases else table
    return None


def _read_xml_labels(path: Path) -> list[tuple[int, str]]:
    """Read FSL's atlases, where the index is an attribute, and AAL's, where it is an element."""
    content = read_bytes(path)
    with translate_decoding_errors(path, TypeError):
        atlas = ElementTree.fromstring(content)
        # FSL counts the volumes of a probabilistic atlas from 0, and labels its summary image from 1.
        offset = int(atlas.findtext("header/type", "").strip().lower().startswith("probabil"))
        return [
            (int(label.attrib["index"]) + offset, label.text or "")
            if "index" in label.attrib
            else (int(label.findtext("index", "")), label.findtext("name", ""))
            for label in atlas.iter("label")
        ]


def _build_name_table(labels: list[tuple[int, str]]) -> pd.DataFrame:
    names = [normalize_text(name).strip() for _, name in labels]
    return pd.DataFrame({"name": pd.Series(names, [str(label) for label, _ in labels], dtype=str)})
