import nibabel
import numpy as np
import pandas as pd
import pytest
from nilearn.datasets import load_fsaverage
from nilearn.surface import SurfaceImage
from support import raises_code

from nilearn_glag import plotting


def make_quadrant_atlas(x_step=4):
    """Return labels 3 (left, posterior), 5 (left, anterior), 7 (right, posterior) and 9 (right, anterior)."""
    affine = np.array([[x_step, 0, 0, -17.5 * x_step], [0, 4, 0, -102], [0, 0, 4, -48], [0, 0, 0, 1]])
    x, y, _ = np.moveaxis(nibabel.affines.apply_affine(affine, np.moveaxis(np.indices((36, 44, 33)), 0, -1)), -1, 0)
    return {
        "maps": nibabel.Nifti1Image((3 + 4 * (x > 0) + 2 * (y > -18)).astype(np.int16), affine),
        "template": "MNI152NLin6Asym",
    }


def find_red_pixels(figure):
    """Return the positions of the first panel's red pixels, as fractions of its width and height."""
    figure.canvas.draw()
    red, green, _, _ = np.asarray(figure.canvas.buffer_rgba(), int)[::-1].T
    return figure.axes[0].transAxes.inverted().transform(np.argwhere((red > 150) & (green < 20)))


@pytest.mark.parametrize("x_step", [4, -4])
def test_plot_regions_slice_orientation(x_step):
    values = pd.Series({9: 0, 5: 1, 3: 0}, name="ICC")
    figure = plotting.plot_regions(values, make_quadrant_atlas(x_step), cut_coords=[10], cmap="bwr", width=3)
    x, y = find_red_pixels(figure).T
    assert x[y > 0].max() < 0.52 and y[y > 0].min() > 0.5
    assert figure.axes[1].get_xlabel() == "ICC"


def test_plot_regions_surface_orientation():
    x, y = find_red_pixels(plotting.plot_regions([0, 1, 0, 0], make_quadrant_atlas(), view="surface", cmap="bwr")).T
    assert x[y > 0].max() < 0.5
    assert x[y > 0.5].mean() < 0.25 < x[(y > 0) & (y < 0.5)].mean()  # The lateral view faces left, the medial right.


def test_plot_regions_surface_image():
    mesh = load_fsaverage()["inflated"]
    atlas = SurfaceImage(mesh, {"left": np.full(10242, 1), "right": np.full(10242, 2)})
    x, y = find_red_pixels(plotting.plot_regions({2: 1, 1: -1}, atlas, cmap="bwr")).T
    assert x[y > 0].min() > 0.5


def test_plot_regions_counts_hidden_regions():
    figure = plotting.plot_regions([1, 2, 3, 4], make_quadrant_atlas(), display_mode="x", cut_coords=[-30])
    assert any(text.get_text().startswith("2 of 4") for text in figure.axes[0].texts)


@pytest.mark.parametrize(
    ("values", "keywords", "expected"),
    [
        ([1, 2], {}, ["region_count_mismatch", 4]),
        ([np.nan] * 4, {}, ["missing_result"]),
        ([1, 2, 3, 4], {"view": "flat"}, ["invalid_parameter", "flat"]),
        ([1, 2, 3, 4], {"cut_coords": 0}, ["invalid_parameter", "cut_coords"]),
    ],
)
def test_plot_regions_invalid_input(values, keywords, expected):
    with raises_code(*expected):
        plotting.plot_regions(values, make_quadrant_atlas(), **keywords)
