"""Tables of edges, and of their means by network."""

import numpy as np
import pandas as pd

from nilearn_glag.exceptions import InputError
from nilearn_glag.plotting.connectomes import Connectomes, ConnectomesLike, as_connectomes
from nilearn_glag.plotting.docstrings import fill_doc
from nilearn_glag.plotting.regions import (
    RegionValues,
    compute_network_order,
    resolve_region_names,
    resolve_region_networks,
)


@fill_doc
def edge_table(
    connectomes: ConnectomesLike,
    *,
    labels: RegionValues | None = None,
    networks: RegionValues | None = None,
    joint: bool = False,
) -> pd.DataFrame:
    """Return a table of every edge in each connectome.

    Parameters
    ----------
    %(connectomes)s
    %(names)s
    %(networks)s
    %(joint)s

    Returns
    -------
    DataFrame
        A row for each pair of regions. The columns are "region_1" and "region_2" (the IDs), "name_1" and "name_2",
        "network_1" and "network_2" if networks are known, and one for each connectome.

    Examples
    --------
    %(example_matrices)s
    >>> list(plotting.edge_table({"Test": test, "Retest": retest}))
    ['region_1', 'region_2', 'name_1', 'name_2', 'Test', 'Retest']
    """
    data = as_connectomes(connectomes, joint=joint).symmetrize()
    rows, columns = np.triu_indices(len(data.ids), 1)
    attributes = {
        "region": data.ids,
        "name": resolve_region_names(data.regions, labels),
        "network": resolve_region_networks(data.regions, networks),
    }
    ends = {
        f"{kind}_{end}": np.array(values, object)[regions]
        for kind, values in attributes.items()
        if values is not None
        for end, regions in ((1, rows), (2, columns))
    }
    values = {name: matrix[rows, columns] for name, matrix in data.matrices.items()}
    return pd.concat([pd.DataFrame(ends), pd.DataFrame(values)], axis=1)


@fill_doc
def network_table(
    connectomes: ConnectomesLike, networks: RegionValues | None = None, *, joint: bool = False
) -> pd.DataFrame:
    """Return the mean connectivity within and between networks, which `plot_networks` draws.

    Parameters
    ----------
    %(connectomes)s
    %(networks)s
    %(joint)s

    Returns
    -------
    DataFrame
        A row for each pair of networks. The columns are "network_1", "network_2", and one for each connectome.

    Examples
    --------
    %(example_matrices)s
    >>> plotting.network_table(test, ["Default", "Default", "Visual", "Visual"]).shape
    (3, 3)
    """
    means = compute_network_means(as_connectomes(connectomes, joint=joint).symmetrize(), networks)
    names = next(iter(means.values())).index
    rows, columns = np.triu_indices(len(names))
    values = {name: table.to_numpy()[rows, columns] for name, table in means.items()}
    ends = {"network_1": names[rows], "network_2": names[columns]}
    return pd.concat([pd.DataFrame(ends), pd.DataFrame(values)], axis=1)


def compute_network_means(data: Connectomes, networks: RegionValues | None = None) -> dict[str, pd.DataFrame]:
    """Return each connectome's mean edge by pairs of networks, shape (networks, networks); NaN where there is none."""
    region_networks = resolve_region_networks(data.regions, networks)
    if region_networks is None:
        raise InputError(
            "The regions' networks are not known. Pass networks, with one for each region, or fit with a lookup table "
            'that has a column "network".',
            code="missing_networks",
        )
    names = pd.unique(region_networks[compute_network_order(region_networks)])
    members = (region_networks[:, None] == names).astype(float)  # (regions, networks)
    means = {}
    for name, matrix in data.matrices.items():
        counted = ~np.isnan(matrix) & ~np.eye(len(matrix), dtype=bool)
        totals = members.T @ np.where(counted, matrix, 0) @ members
        counts = members.T @ counted @ members
        means[name] = pd.DataFrame(totals / np.where(counts > 0, counts, np.nan), names, names)
    return means
