"""A value for each region, on slices or on the cortical surface."""

from collections.abc import Sequence
from functools import cache
from typing import Literal, Unpack

import numpy as np
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colors import Colormap
from matplotlib.figure import Figure
from nilearn.datasets import load_fsaverage, load_mni152_template
from nilearn.surface import PolyMesh, SurfaceImage
from scipy.ndimage import map_coordinates
from scipy.spatial import KDTree

from nilearn_glag.exceptions import InputError, ParameterError
from nilearn_glag.maskers.labels import LabelExtractor
from nilearn_glag.maskers.parcellation import AtlasLike, load_parcellation
from nilearn_glag.maskers.surfaces import FSAVERAGE_SIZES, HEMISPHERE_BY_STRUCTURE, SurfaceExtractor
from nilearn_glag.plotting.canvas import (
    Placement,
    build_mappable,
    build_symmetric_mappable,
    compute_color_limit,
    create_canvas,
)
from nilearn_glag.plotting.docstrings import fill_doc
from nilearn_glag.plotting.regions import RegionValues, resolve_region_values
from nilearn_glag.plotting.text import MIN_FONT_POINTS, TICK_POINTS
from nilearn_glag.registration.affine import Volume, transform_points

SLICE_COUNT, SLICES_PER_ROW, PIXEL_MM, MARGIN_MM = 8, 4, 0.5, 8
MAX_VERTEX_DISTANCE_MM = 4  # From the middle of the cortex to the center of a labeled voxel.
UNLABELED_RGBA = (0.92, 0.92, 0.92, 1)
SLICE_INCHES, SURFACE_INCHES = (0.8, 1.5), (3.0, 3.3)
LIGHT_FRACTION = 0.3  # Of a face's brightness; it depends on the face's angle to the viewer.


@fill_doc
def plot_regions(
    values: RegionValues,
    atlas: AtlasLike,
    *,
    view: Literal["auto", "slices", "surface"] = "auto",
    label: str | None = None,
    display_mode: Literal["x", "y", "z"] = "z",
    cut_coords: int | Sequence[float] = SLICE_COUNT,
    surf_mesh: PolyMesh | None = None,
    cmap: str | Colormap | None = None,
    vmin: float | None = None,
    vmax: float | None = None,
    **placement: Unpack[Placement],
) -> Figure:
    """Plot a value for each region, such as its ICC or strength, on slices or on the cortical surface.

    Regions without a value are gray. A note counts the regions with a value that the views miss.

    Parameters
    ----------
    values : list, or dict or Series by region ID
        One number for each region. A list is in the order of the atlas's labels.
    atlas : path, image, SurfaceImage or Bunch
        Labels in a volume or on a surface, or what an atlas fetcher returns.
    view : {"auto", "slices", "surface"}, default="auto"
        "auto" draws a volume as slices. On the surface, a volume in MNI space is sampled on fsaverage5.
    label : str, optional
        The label of the color bar. The default is the name of a Series.
    display_mode : {"x", "y", "z"}, default="z"
        The axis of the slices.
    cut_coords : int or sequence of float, default=8
        The number of slices, or their positions in mm.
    surf_mesh : PolyMesh, optional
        The mesh of a surface atlas. The default is that of a SurfaceImage, or else the inflated fsaverage5.
    cmap : str or Colormap, optional
        The default is diverging if the scale has both signs, and otherwise sequential.
    vmin, vmax : float, optional
        The ends of the color scale. By default outliers saturate it, and it is symmetric if it has both signs.
    %(placement_and_returns)s

    Examples
    --------
    >>> import nibabel
    >>> import numpy as np
    >>> from nilearn_glag import plotting
    >>> atlas = nibabel.Nifti1Image(np.arange(1, 9, dtype=np.int16).reshape(2, 2, 2), np.diag([20, 20, 20, 1]))
    >>> figure = plotting.plot_regions(np.linspace(0, 1, 8), atlas, label="ICC", output_file="regions.png")
    """
    parcellation = load_parcellation(atlas)
    extractor = parcellation.extractor
    if not isinstance(extractor, LabelExtractor | SurfaceExtractor):
        raise ParameterError("atlas must have labels; got probabilistic maps. Pass a label image.", parameter="atlas")
    views = ["surface"] if isinstance(extractor, SurfaceExtractor) else ["slices", "surface"][: 1 + parcellation.in_mni]
    if view not in ("auto", *views):
        raise ParameterError(
            f"view must be one of {views} for this atlas; got {view!r}. Slices need a volume, and the surface needs "
            "a surface atlas or a volume in MNI space.",
            parameter="view",
        )
    numbers = resolve_region_values(values, extractor.ids, "values").to_numpy(float, na_value=np.nan)
    colors = _build_region_mappable(numbers, vmin, vmax, cmap)
    fills = np.vstack([UNLABELED_RGBA, colors.to_rgba(numbers)])  # By region number, which is 0 for the background.
    if isinstance(extractor, LabelExtractor):
        volume = Volume(extractor.numbers, extractor.atlas.affine)
    if isinstance(extractor, LabelExtractor) and view != "surface":
        axis, cuts = _choose_cuts(volume, display_mode, cut_coords)
        size = SLICE_INCHES[0] * min(len(cuts), SLICES_PER_ROW), SLICE_INCHES[1] * -(-len(cuts) // SLICES_PER_ROW) + 0.4
        canvas = create_canvas(1, size, 1, **placement)
        shown = _draw_slices(canvas.panels[0], volume, fills, axis, cuts, parcellation.in_mni)
    else:
        mesh = surf_mesh or (atlas.mesh if isinstance(atlas, SurfaceImage) else load_fsaverage()["inflated"])
        vertices = (
            _sample_volume(volume) if isinstance(extractor, LabelExtractor) else _get_vertex_regions(extractor, mesh)
        )
        canvas = create_canvas(1, SURFACE_INCHES, 1, **placement)
        shown = _draw_surfaces(canvas.panels[0], mesh, vertices, fills)
    panel = canvas.panels[0]
    panel.set(aspect=1, xticks=[], yticks=[])
    panel.set_axis_off()
    if hidden := np.setdiff1d(np.flatnonzero(~np.isnan(numbers)) + 1, shown).size:
        note = f"{hidden} of {np.count_nonzero(~np.isnan(numbers))} regions are not in these views"
        panel.text(0.5, 0, note, size=MIN_FONT_POINTS, c="0.3", ha="center", va="top", transform=panel.transAxes)
    canvas.add_colorbar(colors, str(label or getattr(values, "name", None) or ""), numbers, below=True)
    return canvas.finalize()


def _build_region_mappable(
    values: np.ndarray, vmin: float | None, vmax: float | None, cmap: str | Colormap | None
) -> ScalarMappable:
    finite = values[np.isfinite(values)]
    if not finite.size:
        raise InputError("values has no finite number. Pass one for each region to color.", code="missing_result")
    if vmin is None and finite.min() < 0 < finite.max():
        return build_symmetric_mappable(compute_color_limit(finite) if vmax is None else vmax, cmap)
    center, spread = np.median(finite), 2 * compute_color_limit(finite - np.median(finite))
    low, high = (
        (max(finite.min(), center - spread), min(finite.max(), center + spread))
        if np.ptp(finite)
        else sorted((0, center or 1))
    )
    low, high = low if vmin is None else vmin, high if vmax is None else vmax
    return build_symmetric_mappable(high, cmap) if low == -high else build_mappable(low, high, cmap)


def _choose_cuts(atlas: Volume, display_mode: str, cut_coords: int | Sequence[float]) -> tuple[int, np.ndarray]:
    """Return the axis of the slices, and their positions in mm."""
    if display_mode not in ("x", "y", "z"):
        raise ParameterError(f'display_mode must be "x", "y" or "z"; got {display_mode!r}.', parameter="display_mode")
    axis = "xyz".index(display_mode)
    cuts = np.array(cut_coords, float, ndmin=1)
    if isinstance(cut_coords, int):
        extent = transform_points(np.argwhere(atlas.values), atlas.affine)[:, axis]
        cuts = np.linspace(extent.min(), extent.max(), max(cut_coords, 0) + 2)[1:-1].round()
    if not cuts.size:
        raise ParameterError(f"cut_coords must give at least one slice; got {cut_coords!r}.", parameter="cut_coords")
    return axis, cuts


@cache
def _load_template() -> Volume:
    image = load_mni152_template()
    return Volume(np.asarray(image.dataobj, np.float32), image.affine)


def _draw_slices(
    panel: Axes, atlas: Volume, fills: np.ndarray, axis: int, cuts: np.ndarray, in_mni: bool
) -> np.ndarray:
    """Draw rows of slices, over the MNI template if ``in_mni``. Return the numbers of the regions in them."""
    plane = [index for index in range(3) if index != axis]
    positions = transform_points(np.argwhere(atlas.values), atlas.affine)[:, plane]
    low, high = positions.min(axis=0) - MARGIN_MM, positions.max(axis=0) + MARGIN_MM
    grid = np.zeros((3, *np.ceil((high - low) / PIXEL_MM).astype(int)[::-1]))
    grid[plane] = np.indices(grid.shape[1:])[::-1] * PIXEL_MM + low[:, None, None] + PIXEL_MM / 2

    def sample_slice(volume: Volume, order: int) -> np.ndarray:
        indices = transform_points(grid.reshape(3, -1).T, np.linalg.inv(volume.affine)).T
        return np.asarray(
            map_coordinates(volume.values, indices, order=order, mode="grid-constant").reshape(grid.shape[1:])
        )

    (width, height), shown = high - low, []
    for index, cut in enumerate(cuts):
        grid[axis] = cut
        numbers = sample_slice(atlas, 0)
        pixels = np.where(numbers[..., None] > 0, fills[numbers], 1.0)
        if in_mni:
            anatomy = sample_slice(_load_template(), 1)
            is_brain = (numbers == 0) & (anatomy > 0.1)
            pixels[is_brain, :3] = 0.6 + 0.38 * anatomy[is_brain, None].clip(0, 1)
        row, column = divmod(index, SLICES_PER_ROW)
        left, top = column * width, -row * 1.15 * height
        panel.imshow(pixels, origin="lower", extent=(left, left + width, top - height, top))
        panel.text(
            left + width / 2,
            top - height,
            f"{'xyz'[axis]} = {cut:g}".replace("-", "−"),
            size=MIN_FONT_POINTS,
            ha="center",
            va="top",
        )
        shown.append(np.unique(numbers))
    for x, letter in zip((0.04 * width, 0.96 * width), "LR" if axis else "PA", strict=True):
        panel.text(x, 0, letter, size=TICK_POINTS, ha="center", va="top")
    panel.set(xlim=(0, width * min(len(cuts), SLICES_PER_ROW)), ylim=(top - 1.15 * height, 0))
    return np.concatenate(shown)


def _sample_volume(atlas: Volume) -> dict[str, np.ndarray]:
    """Return the number of the nearest region at each vertex of fsaverage5, by hemisphere; 0 if none is near."""
    meshes, vertices = load_fsaverage(), {}
    positions, numbers = transform_points(np.argwhere(atlas.values), atlas.affine), atlas.values[atlas.values > 0]
    for side, sign in (("left", -1), ("right", 1)):
        is_ipsilateral = sign * positions[:, 0] >= 0
        middles = np.mean([meshes[name].parts[side].coordinates for name in ("pial", "white_matter")], axis=0)
        nearest = KDTree(positions[is_ipsilateral]).query(middles, distance_upper_bound=MAX_VERTEX_DISTANCE_MM)[1]
        vertices[side] = np.r_[numbers[is_ipsilateral], 0][nearest]
    return vertices


def _get_vertex_regions(atlas: SurfaceExtractor, mesh: PolyMesh) -> dict[str, np.ndarray]:
    """Return the number of the region at each vertex of ``mesh``, by hemisphere."""
    vertices = {}
    for structure, side in HEMISPHERE_BY_STRUCTURE.items():
        if structure in atlas.columns and side in mesh.parts:
            numbers, size = atlas.columns[structure] + 1, mesh.parts[side].n_vertices
            is_nested = atlas.fsaverage and {len(numbers), size} <= set(FSAVERAGE_SIZES) and len(numbers) > size
            if len(numbers) == size or is_nested:
                vertices[side] = numbers[:size]
    if not vertices:
        raise ParameterError(
            f"The atlas has no cortical labels on the mesh, which has {mesh.n_vertices} vertices. Only fsaverage is "
            "included, so pass the atlas's own mesh as surf_mesh=PolyMesh(left, right).",
            parameter="surf_mesh",
        )
    return vertices


def _draw_surfaces(panel: Axes, mesh: PolyMesh, vertices: dict[str, np.ndarray], fills: np.ndarray) -> np.ndarray:
    """Draw each hemisphere's lateral view above its medial one. Return the numbers of the regions that face them."""
    shown = []
    for side, numbers in vertices.items():
        points, faces = np.asarray(mesh.parts[side].coordinates, float), np.asarray(mesh.parts[side].faces)
        corners = ((points - (points.min(axis=0) + points.max(axis=0)) / 2) / np.ptp(points[:, 1]))[faces]
        normals = np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0])
        facing = np.abs(normals[:, 0]) / np.linalg.norm(normals, axis=1).clip(1e-12)
        regions = np.median(numbers[faces], axis=1).astype(int)  # That of two of the three vertices, if they agree.
        shaded = fills[regions, :3] * (1 - LIGHT_FRACTION + LIGHT_FRACTION * facing[:, None])
        sign = -1 if side == "left" else 1
        for row, direction in enumerate((sign, -sign)):
            order = np.argsort(direction * corners[..., 0].mean(axis=1))  # The nearest faces are drawn last.
            polygons = corners[order][..., 1:] * (direction, 1) + (0.53 * sign, -row * 1.05 * np.ptp(corners[..., 2]))
            panel.add_collection(
                PolyCollection(polygons, facecolors=shaded[order], linewidths=0, antialiased=False, rasterized=True)
            )
        panel.text(sign, corners[..., 2].max(), side[0].upper(), size=TICK_POINTS, ha="center", va="top")
        shown.append(regions)
    panel.margins(0.01)
    return np.concatenate(shown)
