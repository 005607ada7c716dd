"""Merging the methods sentences of several scans into one paragraph."""

import re
from collections.abc import Sequence

from nilearn_glag.core.findings import format_scan_numbers

SENTENCE_BOUNDARY = re.compile(r"(?<=\.) (?=[A-Z])")
COUNT = re.compile(r"(?<= )(\d+)(?= [a-z])")  # As in "30 anatomical CompCor components".


def merge_scan_methods(texts: Sequence[str], numbered: bool = True) -> str:
    """State each sentence once, with the range of counts that differ between scans.

    A sentence that holds for only some scans starts with their numbers if ``numbered``, or else with their count.
    """
    order: list[tuple[str, ...]] = []
    variants: dict[tuple[str, ...], dict[int, list[str]]] = {}
    for index, text in enumerate(texts):
        position = 0
        for sentence in filter(None, SENTENCE_BOUNDARY.split(text)):
            parts = COUNT.split(sentence)
            key = tuple(parts[::2])
            if key not in variants:
                order.insert(position, key)
            variants.setdefault(key, {})[index] = parts
            position = order.index(key) + 1
    sentences = []
    for key in order:
        scans = variants[key]
        sentence = "".join(_format_range(set(values)) for values in zip(*scans.values(), strict=True))
        if len(scans) < len(texts):
            scope = format_scan_numbers(scans) if numbered else f"{len(scans)} of {len(texts)} scans"
            sentence = f"In {scope}, {sentence[0].lower()}{sentence[1:]}"
        sentences.append(sentence)
    return " ".join(sentences)


def _format_range(values: set[str]) -> str:
    return values.pop() if len(values) == 1 else f"{min(values, key=int)} to {max(values, key=int)}"
