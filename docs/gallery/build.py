"""Run the gallery's examples, and write their figures and printed output to docs/gallery/output.

Usage: python docs/gallery/build.py [SCRIPT...]
"""

import contextlib
import runpy
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

GALLERY_DIRECTORY = Path(__file__).resolve().parent
MAX_FIGURE_PIXELS = (1100, 560)


def run_example(script: Path, output_directory: Path) -> None:
    """Run ``script`` in a temporary directory, and keep its standard output and small copies of its figures."""
    sys.modules.pop("simulated", None)  # Each example starts from the same seed, as it does when run alone.
    with (
        tempfile.TemporaryDirectory() as working_directory,
        contextlib.chdir(working_directory),
        (output_directory / f"{script.stem}.txt").open("w", encoding="utf-8") as output,
        contextlib.redirect_stdout(output),
    ):
        runpy.run_path(str(script))
        for path in Path().glob("*.png"):
            figure = Image.open(path).convert("RGB")
            figure.thumbnail(MAX_FIGURE_PIXELS, Image.Resampling.LANCZOS)
            figure.quantize().save(output_directory / path.name, optimize=True)
    plt.close("all")


if __name__ == "__main__":
    for script in map(Path, sys.argv[1:] or sorted(GALLERY_DIRECTORY.glob("plot_*.py"))):
        run_example(script.resolve(), GALLERY_DIRECTORY / "output")
