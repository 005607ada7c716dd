"""Numbers in a table of covariates that are codes, not measurements."""

import re

import numpy as np

MISSING_VALUE_CODES = (
    *(-1, -7, -8, -9),
    *(sign * int(digit * length) for sign in (-1, 1) for digit in "789" for length in (3, 4, 5, 6)),
    *(-77, -88, -99, 77, 88, 99, -998, -997, 997, 998, -9998, 9998, -666, 666, 555),
)
MAX_UNAMBIGUOUS_CODE = -99  # Among non-negative values, a code up to this one is never a measurement.
MIN_CODE_RATIO = 2  # A code exceeds the largest magnitude of the measurements by this factor,
MIN_MEASUREMENT_RATIO = 10  # or the smallest measurement exceeds the code by this one.
NOMINAL_NAME = re.compile(
    r"(.* )?(scan|mri?)?(site|scanner|cent(er|re)|clinic|hospital|institution|location|manufacturer|vendor|coil|"
    r"protocol|sequence|batch|cohort|study|dataset|group|dx|diagnosis|arm|condition|sex|gender|race|ethnicity)"
    r"s?( ?(id|code|name|number|num|no|type|model|label|index))*"
)
QUANTITY_WORD = re.compile(r"\b(n|num|count|of|at|in|since|to|from|per)\b.")  # As in "days since diagnosis".


def find_missing_value_codes(values: np.ndarray) -> np.ndarray:
    """Return which values are conventional codes, such as -9999, that lie apart from the others. NaN is ignored."""
    is_missing = np.zeros(len(values), bool)
    is_code = np.isin(values, MISSING_VALUE_CODES)
    for code in np.unique(values[is_code]):
        # Smaller codes may be measurements, so they count among the other values.
        others = np.unique(values[np.isfinite(values) & (~is_code | (np.abs(values) < abs(code)))])
        is_only_negative = code < 0 and (others >= 0).all()
        is_apart = is_only_negative and code <= MAX_UNAMBIGUOUS_CODE
        if len(others) > 1:  # Otherwise the two values may code two groups, as -1 and 1 do.
            is_apart |= abs(code) > MIN_CODE_RATIO * np.abs(others).max()
            is_apart |= others[0] > MIN_MEASUREMENT_RATIO * abs(code)
            is_apart |= is_only_negative and others[0] - code > np.diff(others).max()
        is_missing |= is_apart & (values == code)
    return is_missing


def has_category_codes(name: str, values: np.ndarray) -> bool:
    """Return whether a column holds integers under the name of a nominal variable, such as "SITE_ID"."""
    words = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", name)).lower()
    are_integers = not (values[np.isfinite(values)] % 1).any()
    return bool(are_integers and NOMINAL_NAME.fullmatch(words) and not QUANTITY_WORD.search(words))
