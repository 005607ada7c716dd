"""Limits on input, far above real use. They are checked before any large allocation."""

from nilearn_glag.exceptions import InputError

MIN_VOLUMES = 10
MAX_VOLUMES = 100_000
MAX_REGIONS = 5_000
MAX_NODES = 10_000
MAX_VOXELS = 100_000_000
MAX_FILE_BYTES = 2**30  # Tables and arrays; images are streamed, and may be any size.


def check_region_count(n_regions: int, name: str) -> None:
    """Reject more regions than a parcellation has."""
    if n_regions > MAX_REGIONS:
        raise InputError(
            f"{name} has {n_regions} regions, and the limit is {MAX_REGIONS}. If these are voxels or vertices, "
            "average them into parcels first, for example with StreamingLabelsMasker.",
            code="too_many_regions",
            limit=MAX_REGIONS,
        )


def check_node_count(n_nodes: int, name: str) -> None:
    """Reject a graph whose assignment matrix would not fit in memory."""
    if n_nodes > MAX_NODES:
        raise InputError(
            f"{name} has {n_nodes} nodes, and the limit is {MAX_NODES}. Match smaller subgraphs.",
            code="too_many_nodes",
            limit=MAX_NODES,
        )


def check_volume_count(n_volumes: int, name: str) -> None:
    """Reject more volumes than a scan has."""
    if n_volumes > MAX_VOLUMES:
        raise InputError(
            f"{name} has {n_volumes} volumes, and the limit is {MAX_VOLUMES}. Check the file, or split it.",
            code="too_many_volumes",
            limit=MAX_VOLUMES,
        )


def check_byte_count(n_bytes: int, name: str) -> None:
    """Reject a table or an array that would fill the memory."""
    if n_bytes > MAX_FILE_BYTES:
        raise InputError(
            f"{name} contains {n_bytes / 2**30:.1f} GiB, and the limit is {MAX_FILE_BYTES / 2**30:g} GiB. "
            "If it contains voxels, pass the image and an atlas instead.",
            code="file_too_large",
            limit=MAX_FILE_BYTES,
        )
