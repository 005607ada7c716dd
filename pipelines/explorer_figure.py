"""The manual's screenshot of the explorer: the effect of age in ABIDE subjects with little head motion."""

import io
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from playwright.sync_api import sync_playwright
from real_data import get_data_directory

from nilearn_glag import GLMResult, fit_connectome_glm, plotting
from nilearn_glag.datasets.cc200 import load_cc200

FIGURE_PATH = Path(__file__).parents[1] / "docs" / "figures" / "explorer.png"
MAX_MEAN_FD_MM = 0.2
LOCATE_HUB = """() => {
  const {view, plot} = explorer.panels.brain, {left, top} = view.el.getBoundingClientRect()
  const {x, y, size} = plot.renderers.at(-1).data_source.data, hub = size.indexOf(Math.max(...size))
  return [left + view.frame.x_scale.compute(x[hub]), top + view.frame.y_scale.compute(y[hub])]
}"""


def fit_age_model(root: Path) -> GLMResult:
    """Test the effect of age, adjusted for sex, diagnosis, head motion and site."""
    study = root / "studies" / "abide"
    design = pd.read_csv(study / "participants.tsv", sep="\t", index_col=0).query(f"mean_fd < {MAX_MEAN_FD_MM}")
    scans = {subject: np.load(study / f"{subject}.npz")["scan1"].astype(float) for subject in design.index}
    regions = load_cc200(root / "cc200_atlas" / "CC200.nii.gz").regions
    formula = "age + sex + group + mean_fd + C(site)"
    return fit_connectome_glm(scans, design, formula, "age", regions=regions, n_permutations=500, alignment="identity")


def save_screenshot(result: GLMResult) -> None:
    """Open the page at a laptop's size, and select a region with many significant edges."""
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "explorer.html"
        plotting.view_comparison(result, title="Age in ABIDE").save_as_html(path)
        browser = playwright.chromium.launch(
            executable_path=shutil.which("chromium"), args=["--disable-quic", "--force-device-scale-factor=1.5"]
        )
        page = browser.new_page(viewport={"width": 1366, "height": 768}, device_scale_factor=1.5)
        page.goto(path.as_uri())
        page.wait_for_function("() => window.explorer")
        page.mouse.click(*page.evaluate(LOCATE_HUB))
        page.wait_for_timeout(1000)
        image = Image.open(io.BytesIO(page.screenshot())).convert("RGB")
    image.quantize(256, Image.Quantize.MEDIANCUT, dither=Image.Dither.NONE).save(FIGURE_PATH, optimize=True)


if __name__ == "__main__":
    save_screenshot(fit_age_model(get_data_directory()))
