"""Region names."""

import re
from collections import Counter

HEMISPHERE_PATTERN = r"(l|r|lh|rh|left|right)"
NON_REGION_NAME = re.compile(
    rf"(?i)(ctx[._-])?({HEMISPHERE_PATTERN}[ ._-])?"
    rf"(unknown|\?+|background.*|(freesurfer_defined_)?medial[ ._-]?wall)([ ._-]{HEMISPHERE_PATTERN})?"
)
HEMISPHERE_WORD = re.compile(r"(?i)(?<![a-z0-9])(left|lh|right|rh)(?![a-z])")
# Inside a name, an L may as well be "lateral".
HEMISPHERE_LETTER = re.compile(r"^([LR])[ _.-]|[ _.-]([LR])$|\(([LR])\)")


def parse_hemisphere(name: str) -> str | None:
    """Return "left" or "right" if a name states one hemisphere."""
    words = HEMISPHERE_WORD.findall(name) or HEMISPHERE_LETTER.findall(name)
    sides = {"left" if "".join(word)[0] in "lL" else "right" for word in words}
    return sides.pop() if len(sides) == 1 else None


def is_region_name(name: str) -> bool:
    """Return False for the name of the medial wall, the background or unassigned vertices."""
    return not NON_REGION_NAME.fullmatch(name)


def deduplicate_names(names: list[str]) -> list[str]:
    """Mark the second and later occurrences of a name with ".1", ".2", ..."""
    counts: Counter[str] = Counter()
    reserved, unique = set(names), []
    for name in names:
        while counts[name] and f"{name}.{counts[name]}" in reserved:
            counts[name] += 1
        unique.append(f"{name}.{counts[name]}" if counts[name] else name)
        counts[name] += 1
    return unique
