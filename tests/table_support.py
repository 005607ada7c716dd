"""A small table of time series, and functions that write it as text."""

import numpy as np
import pandas as pd

from nilearn_glag import read_timeseries

VALUES = np.random.default_rng(0).normal(500, 900, (12, 4)).round(4)
IDS, NAMES, DEFAULT_IDS = ["3", "5", "8", "12"], ["SFG L", "SFG_R", "é", "NA"], ["1", "2", "3", "4"]
TABLE = pd.DataFrame(VALUES, columns=NAMES)


def format_rows(separator, before="", after="", values=VALUES):
    return "".join(before + separator.join(map(str, row)) + after + "\n" for row in values)


def write_file(directory, content, name="file.txt"):
    (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return directory / name


def read_content(directory, content, reader=read_timeseries, **options):
    return reader(write_file(directory, content), **options)
