"""An atlas of any kind: its regions, and the extraction of a run's signals."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from nilearn.maskers import BaseMasker
from nilearn.surface import SurfaceImage
from sklearn.utils import Bunch

from nilearn_glag.core.findings import Finding, format_list
from nilearn_glag.core.region_tables import check_regions_listed, find_best_rows, select_region_columns, select_rows
from nilearn_glag.core.regions import get_indexer
from nilearn_glag.core.scan import Scan, make_default_labels
from nilearn_glag.exceptions import ParameterError, RegionMismatchError, UnusableScanError
from nilearn_glag.io.bids import parse_entities
from nilearn_glag.io.files import StrPath, require_file
from nilearn_glag.io.images import ImageLike, list_image_files, open_image
from nilearn_glag.io.lookup_tables import read_labels
from nilearn_glag.io.surfaces import (
    CIFTI_NAME,
    LabeledStructure,
    is_surface,
    is_surface_run,
    list_surface_files,
    read_surface_labels,
)
from nilearn_glag.maskers.anatomy import has_mni_extent, match_cc200_regions, name_regions_by_position
from nilearn_glag.maskers.extraction import Extractor, FractionCallback, RawSignals, hash_contents
from nilearn_glag.maskers.label_images import is_same_grid
from nilearn_glag.maskers.labels import LabelExtractor
from nilearn_glag.maskers.maps import MapsExtractor
from nilearn_glag.maskers.nilearn_adapter import MaskerExtractor, get_masker_atlas
from nilearn_glag.maskers.region_names import (
    check_hemispheres,
    check_no_extra_rows,
    complete_regions_table,
    extract_fetched_regions,
    find_lookup_table,
    match_lookup_rows,
    merge_lookup_table,
)
from nilearn_glag.maskers.spaces import FSAVERAGE, MNI, check_space, get_space_family, parse_space
from nilearn_glag.maskers.surfaces import SurfaceExtractor, build_labeled_structures
from nilearn_glag.registration.affine import Volume

type AtlasLike = ImageLike | SurfaceImage | Bunch


@dataclass(frozen=True, eq=False)
class Parcellation:
    """An atlas, a masker or only a lookup table. Without any of them it has no regions.

    Attributes
    ----------
    all_regions : DataFrame
        A region table of the atlas's own ``n_regions`` regions, then of those that only its lookup table lists.
    name : str
        Its name in messages, such as "the atlas aal.nii".
    space : str or None
        As BIDS names it, where it is known.
    files : tuple of Path
        Every file that was read.
    has_positional_ids : bool
        Whether the IDs only count the rows of a list of names, with no atlas to confirm them.
    bilateral_ids : tuple of str
        The regions that have a part in each hemisphere, and hence no centroid.
    """

    all_regions: pd.DataFrame = field(default_factory=pd.DataFrame)
    n_regions: int = 0
    name: str = "no atlas"
    space: str | None = None
    files: tuple[Path, ...] = ()
    extractor: Extractor | None = None
    has_positional_ids: bool = False
    bilateral_ids: tuple[str, ...] = ()

    @property
    def regions(self) -> pd.DataFrame:
        """The region table, in the order of the extracted columns."""
        return select_region_columns(self.all_regions.iloc[: self.n_regions])

    @property
    def fingerprint(self) -> str | None:
        """A checksum of the regions and their names, independent of file paths; None without regions."""
        if self.extractor is None and not self.n_regions:
            return None
        return hash_contents(
            getattr(self.extractor, "fingerprint", ""),
            self.all_regions.to_csv(float_format="%.2f", lineterminator="\n"),
        )

    @cached_property
    def support(self) -> Volume | None:
        """The voxels that belong to any region, for a volume atlas."""
        return self.extractor.get_support() if self.extractor else None

    @property
    def in_mni(self) -> bool:
        """Whether the atlas is in MNI space, by its name or else by its shape."""
        if self.space or self.support is None:
            return get_space_family(self.space) == MNI
        return has_mni_extent(self.support)

    @property
    def run_patterns(self) -> tuple[str, ...]:
        """The file name endings of the fMRIPrep runs that this atlas applies to."""
        if not isinstance(self.extractor, SurfaceExtractor):
            return "_desc-preproc_bold.nii", "_desc-preproc_bold.nii.gz"
        return ("_bold.func.gii",) if self.extractor.paired else ("_bold.dtseries.nii",)

    @property
    def run_space(self) -> str | None:
        """The space of the runs that match this atlas. For a surface, the mesh size overrides the atlas's name."""
        mesh = self.extractor.mesh_space if isinstance(self.extractor, SurfaceExtractor) else None
        return mesh if mesh and get_space_family(self.space) in (None, get_space_family(mesh)) else self.space

    def list_findings(self) -> list[Finding]:
        """Return the findings on the atlas itself."""
        if not self.bilateral_ids:
            return []
        text = (
            f"In {self.name}, {len(self.bilateral_ids)} of {self.n_regions} labels ({format_list(self.bilateral_ids)}) "
            "are bilateral. Each averages both hemispheres and has no centroid, and a left-right flip cannot be "
            "detected in it. Use an atlas with separate labels for the hemispheres."
        )
        return [Finding(text, code="regions.bilateral", severity="warning", values={"regions": [*self.bilateral_ids]})]

    def check_space(self, name: Path, image: ImageLike | None) -> None:
        """Reject a run whose name puts it in another space. ``image`` is None if it has yet to be downloaded."""

        def is_on_atlas_grid() -> bool:
            return self.support is None or (image is not None and is_same_grid(self.support, open_image(image)))

        atlas_subject = parse_entities(self.files[0]).get("sub") if self.files else None
        check_space(name, self.name, self.space, atlas_subject, is_on_atlas_grid)

    def extract(
        self,
        image: ImageLike,
        mask: ImageLike | None = None,
        transform: np.ndarray | None = None,
        progress: FractionCallback | None = None,
    ) -> RawSignals:
        """See `Extractor.extract`."""
        if self.extractor is None:
            raise ParameterError(
                "Signals cannot be extracted from an image without an atlas. Pass one with --atlas.", parameter="atlas"
            )
        if is_surface_run(image) and not isinstance(self.extractor, SurfaceExtractor):
            raise UnusableScanError(
                f"{image} is on a surface, but {self.name} is a volume. Pass --atlas with a .dlabel.nii for CIFTI "
                "runs, or with a .label.gii or .annot file for GIFTI and FreeSurfer runs.",
                code="space_mismatch",
            )
        return self.extractor.extract(image, mask, transform, progress)

    def label_columns(self, scan: Scan) -> Scan:
        """Give IDs to a scan that has a column for every integer up to the largest label; return any other unchanged.

        The columns count from 1 or from 0, and those that are not labels must have no signal.
        """
        ids = list(self.regions.index)
        if not ids or scan.n_regions == len(ids) or not all(map(str.isdigit, ids)):
            return scan
        labels = np.array(ids, int)
        if self.extractor is None and "0" in self.all_regions.index and scan.n_regions == len(ids) + 1:
            return replace(scan, ids=("0", *ids))
        layouts = [
            columns
            for columns in (labels - 1, labels)
            if 0 <= columns.min() <= columns.max() < scan.n_regions and not np.delete(scan.present, columns).any()
        ]
        return scan.reordered(layouts[0], tuple(ids)) if len(layouts) == 1 else scan

    def match_scan_regions(self, scan: Scan) -> tuple[Scan, pd.DataFrame]:
        """Return a scan with IDs, and the region table of its columns, indexed by those IDs.

        A scan without IDs takes the atlas's. One that has them keeps them, whether they are its numbers or its names.
        """
        if not self.n_regions:
            return scan, complete_regions_table(pd.DataFrame(index=scan.labels))
        if scan.ids is None:
            if scan.n_regions != self.n_regions:
                raise RegionMismatchError(
                    f"{scan.name or 'The scan'} has {scan.n_regions} columns without region IDs, but {self.name} has "
                    f"{self.n_regions} regions. Use its own atlas, or add a header with the IDs.",
                    code="region_count_mismatch",
                )
            return replace(scan, ids=tuple(self.regions.index)), self.regions
        keys = [
            self.all_regions.index,
            *(self.all_regions[key] for key in ("name", "cifti_label") if key in self.all_regions),
        ]
        candidates = [get_indexer(scan.ids, key) for key in keys]
        # CONN puts the atlas's name and a dot before each region's name.
        candidates += [get_indexer([name.partition(".")[2] for name in scan.ids], key) for key in keys[1:]]
        is_numbered = all(map(str.isdigit, scan.ids))
        if self.has_positional_ids and is_numbered and scan.n_regions == self.n_regions:
            candidates.append(np.argsort(np.argsort(np.array(scan.ids, int))))
        rows = find_best_rows(candidates)
        remedy = (
            "Use the scan's own atlas. If its columns are region names, pass the lookup table with --labels; of "
            "CONN's atlases, select one with --variable."
        )
        source = f"{scan.name or 'The scan'}: {self.name}"
        check_regions_listed(np.where(scan.present, rows, 0), scan.ids, source, remedy)
        if self.has_positional_ids and is_numbered:
            check_no_extra_rows(self.all_regions, rows.max(), self.files[0].name)
        if scan.labels == make_default_labels(scan.n_regions):  # 3dROIstats -numROI fills the gaps between labels.
            listed = np.flatnonzero(rows >= 0)
            scan, rows = scan.reordered(listed, tuple(scan.ids[column] for column in listed)), rows[listed]
        return scan, select_region_columns(select_rows(self.all_regions, rows, scan.labels))


def load_parcellation(
    atlas: AtlasLike | None = None, labels: StrPath | None = None, masker: BaseMasker | None = None
) -> Parcellation:
    """Return the parcellation of an atlas or a masker.

    Parameters
    ----------
    atlas : path, image or Bunch, optional
        Labels or maps in a volume, labels on a surface, or what an atlas fetcher returns.
    labels : path, optional
        A lookup table. It takes precedence over one beside the atlas, and over the atlas's own names.
    masker : nilearn masker, optional
        It extracts the signals. An ``atlas`` then only describes its regions.
    """
    if atlas is None and masker is None:
        if labels is None:
            return Parcellation()
        table = require_file(labels).absolute()
        regions, has_positional_ids = read_labels(table)
        is_zero = regions.index == "0"  # The background, unless a scan has a column for it.
        regions = complete_regions_table(pd.concat([regions[~is_zero], regions[is_zero]]))
        name = f"the lookup table {table.name}"
        return Parcellation(regions, int((~is_zero).sum()), name, files=(table,), has_positional_ids=has_positional_ids)

    fetched = atlas if isinstance(atlas, Mapping) else {}
    image = get_masker_atlas(masker) if atlas is None else _get_fetched_image(fetched) if fetched else atlas
    file = require_file(image).absolute() if isinstance(image, str | PathLike) else None
    space = fetched.get("template") or (parse_space(file) if file else None)
    masker_extractor = None if masker is None else MaskerExtractor(masker)
    extractor = masker_extractor if masker_extractor and atlas is None else _make_extractor(file or image, space)
    if get_space_family(space) == FSAVERAGE and not isinstance(extractor, SurfaceExtractor):
        space = None  # nilearn gives the Destrieux volume the space of the surface that it was made from.

    regions = extractor.get_regions()
    files = [] if file is None else list_surface_files(file) if is_surface(file) else list_image_files(file)
    name = fetched.get("title") or (f"the atlas {file.name}" if file else "the given atlas")
    unnamed = Parcellation(regions, len(regions), name, space, tuple(files), masker_extractor or extractor)
    atlas_extractor = extractor.atlas if isinstance(extractor, MaskerExtractor) else extractor
    unnamed = _mark_bilateral_regions(unnamed, atlas_extractor)
    return _assign_region_names(unnamed, atlas_extractor, labels, fetched or _get_masker_labels(masker))


def _mark_bilateral_regions(parcellation: Parcellation, extractor: Extractor | None) -> Parcellation:
    """Remove the centroids of bilateral labels, which lie between their parts."""
    columns = []
    if isinstance(extractor, LabelExtractor):
        columns = extractor.find_bilateral_columns(parcellation.in_mni)
    elif isinstance(extractor, SurfaceExtractor):
        columns = extractor.find_bilateral_columns()
    regions = parcellation.all_regions.copy()
    regions.loc[regions.index[columns], regions.columns.intersection(["x", "y", "z", "hemisphere"])] = np.nan
    return replace(parcellation, all_regions=regions, bilateral_ids=tuple(regions.index[columns]))


def _assign_region_names(
    unnamed: Parcellation, atlas_extractor: Extractor | None, labels: StrPath | None, fetched: Bunch
) -> Parcellation:
    """Name the regions from ``labels``, or else from ``fetched``, a lookup table beside the atlas, or anatomy."""
    table = None if labels else extract_fetched_regions(fetched, list(unnamed.all_regions.index))
    if table is None and not labels and unnamed.files:
        labels = find_lookup_table(unnamed.files[0])
    has_positional_ids = False
    if labels:
        unnamed = replace(unnamed, files=(*unnamed.files, require_file(labels).absolute()))
        table, has_positional_ids = read_labels(labels)
    if table is None:
        table = match_cc200_regions(unnamed.all_regions)
    if table is None and isinstance(atlas_extractor, LabelExtractor) and unnamed.in_mni:
        table = name_regions_by_position(
            Volume(atlas_extractor.numbers, atlas_extractor.atlas.affine), atlas_extractor.ids
        )
        table.loc[list(unnamed.bilateral_ids)] = None
    if table is None or not unnamed.n_regions:
        return replace(unnamed, all_regions=complete_regions_table(unnamed.all_regions))
    source = str(labels or "The list of labels")
    rows = match_lookup_rows(
        unnamed.all_regions,
        table,
        source,
        by_order=isinstance(atlas_extractor, MapsExtractor),
        has_positional_ids=has_positional_ids,
    )
    if labels:
        check_hemispheres(unnamed.all_regions, table.iloc[rows], unnamed.in_mni, source)
    return replace(unnamed, all_regions=complete_regions_table(merge_lookup_table(unnamed.all_regions, table, rows)))


def _get_fetched_image(fetched: Bunch) -> ImageLike | dict[str, LabeledStructure]:
    """Return the image of a fetched atlas. nilearn's Destrieux atlas on fsaverage5 comes as two arrays."""
    if "map_left" in fetched:
        return build_labeled_structures(
            {"left": fetched["map_left"], "right": fetched["map_right"]}, fetched.get("labels", ())
        )
    if "maps" not in fetched:
        raise ParameterError(
            f"The atlas has no entry 'maps', only {format_list(fetched)}. Pass one of its images or, for an atlas of "
            "coordinates, Settings(masker=NiftiSpheresMasker(...)).",
            parameter="atlas",
        )
    return fetched["maps"]


def _get_masker_labels(masker: BaseMasker) -> Bunch:
    """Return a labels masker's names in the form that the fetchers have."""
    lut = getattr(masker, "lut", None)
    if isinstance(lut, str | PathLike):
        lut = read_labels(lut)[0].rename_axis("index").reset_index()
    return Bunch(lut=lut, labels=getattr(masker, "labels", None))


def _make_extractor(atlas: ImageLike | SurfaceImage | dict[str, LabeledStructure], space: str | None) -> Extractor:
    if isinstance(atlas, Path) and is_surface(atlas):
        # FreeSurfer's own files name no space, and a mesh of fsaverage's size is then fsaverage.
        fsaverage = get_space_family(space) == FSAVERAGE or (
            space is None and (atlas.suffix == ".annot" or "fsa" in atlas.name)
        )
        return SurfaceExtractor(read_surface_labels(atlas), str(atlas), not CIFTI_NAME.search(atlas.name), fsaverage)
    if isinstance(atlas, SurfaceImage):
        atlas = build_labeled_structures(atlas.data.parts)
    if isinstance(atlas, dict):
        return SurfaceExtractor(atlas, "The atlas", True, get_space_family(space) == FSAVERAGE)
    image = open_image(atlas)
    return MapsExtractor(image) if image.ndim == 4 and image.shape[3] > 1 else LabelExtractor(image)
