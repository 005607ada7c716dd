"""The interactive view of a comparison."""

from dataclasses import replace

from numpy.typing import ArrayLike

from nilearn_glag.plotting.docstrings import fill_doc
from nilearn_glag.plotting.explorer.adapters import ExplorerSource, build_explorer_data
from nilearn_glag.plotting.explorer.page import Explorer, render_explorer
from nilearn_glag.plotting.regions import RegionValues, resolve_region_coordinates, resolve_region_values


@fill_doc
def view_comparison(
    connectomes: ExplorerSource,
    coords: ArrayLike | None = None,
    *,
    labels: RegionValues | None = None,
    networks: RegionValues | None = None,
    title: str | None = None,
) -> Explorer:
    """Explore connectomes and their differences in a linked matrix, circle, brain and table.

    Parameters
    ----------
    connectomes : any result, fitted estimator, matrix, or list or dict of matrices
        A result is `Results`, `GroupResults`, `Differences`, `GLMResult` or `EdgeSupport`.
        Matrices are symmetric, of shape (regions, regions). DataFrames are joined on their region IDs. A subject's
        sessions are shown as fitted alone.
    %(coords)s Without any, the page has no brain views.
    %(names)s
    %(networks)s
    title : str, optional
        The title of the page.

    Returns
    -------
    Explorer
        One self-contained page, which displays in Jupyter and has ``save_as_html`` and ``open_in_browser``.

    Examples
    --------
    %(example_matrices)s
    >>> plotting.view_comparison({"test": test, "retest": retest}, coords).save_as_html("explorer.html")
    """
    data = build_explorer_data(connectomes)
    regions = data.regions.set_axis(data.regions.index.map(str))
    for column, parameter, values in (("name", "labels", labels), ("network", "networks", networks)):
        if values is not None:
            regions[column] = resolve_region_values(values, list(regions.index), parameter)
    if coords is not None:
        regions[list("xyz")] = resolve_region_coordinates(regions, coords)
    return render_explorer(replace(data, regions=regions, title=data.title if title is None else title))
