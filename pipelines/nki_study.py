"""Download and fit NKI-Rockland subjects, write a reliability table and figures, and draw Figure 4.

Usage: python pipelines/nki_study.py OUT [SUBJECTS]

Each subject is a download of about 4.4 GB. Reliability needs at least two. The default is five, as in Fiori et
al. (2013), who name no release: these children and adolescents need not be their subjects.
"""

import subprocess
import sys
from pathlib import Path

from reliability_paper import write_paper
from timing import CLI_COMMAND

if __name__ == "__main__":
    out, subjects = Path(sys.argv[1]), sys.argv[2] if sys.argv[2:] else "5"
    subprocess.run([*CLI_COMMAND, "nki", out, "--n-subjects", subjects], check=True)
    if (out / "group").is_dir():
        write_paper(out)
    # A subject whose other run was scrubbed away has no pair.
    pairs = [sorted(directory.glob("*_desc-scan[12]_timeseries.tsv")) for directory in sorted(out.glob("sub-*/func"))]
    scans = [path for pair in pairs if len(pair) == 2 for path in pair]
    if not scans:
        raise SystemExit("No subject has two usable scans, so there is no Figure 4.")
    subprocess.run([sys.executable, Path(__file__).with_name("figure_4.py"), out / "figure_4.png", *scans], check=True)
