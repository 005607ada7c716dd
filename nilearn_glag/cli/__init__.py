"""The command line. Scientific libraries load inside the commands, so that help is instant."""

import atexit
import gc
import os
import sys

from nilearn_glag.cli.commands import app
from nilearn_glag.cli.termination import clean_up_on_sigterm

__all__ = ["app", "main"]

GC_THRESHOLD = 50_000  # With Python's default, the imports trigger many collections.
SWITCH_INTERVAL_SECONDS = 2e-4  # A decompressing thread needs the GIL briefly every millisecond.


def main() -> None:
    """Run the command line. Only this function changes the interpreter's global state."""
    os.environ["MPLBACKEND"] = "Agg"
    gc.set_threshold(GC_THRESHOLD)
    sys.setswitchinterval(SWITCH_INTERVAL_SECONDS)
    atexit.register(gc.freeze)  # The last collection would traverse every library's objects.
    with clean_up_on_sigterm():
        app(prog_name="nilearn-glag")
