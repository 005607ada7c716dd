"""The explorer's HTML page.

The page calls BokehJS itself, from the scripts in Bokeh's distribution. Bokeh's Python modules are not imported,
because that would add to the time of every subject's fit.
"""

import json
from importlib import metadata, resources

import jinja2
import numpy as np
from matplotlib import colormaps
from matplotlib.colors import to_hex

from nilearn_glag._utils.html_page import HTMLPage
from nilearn_glag.core.subject_values import SubjectValues
from nilearn_glag.plotting.canvas import DIVERGING_CMAP
from nilearn_glag.plotting.explorer.encoding import encode_array
from nilearn_glag.plotting.explorer.geometry import describe_regions
from nilearn_glag.plotting.explorer.model import EdgeMap, ExplorerData, Measure

BOKEH_SCRIPTS = ("bokeh.min.js", "bokeh-api.min.js")
SCRIPTS = ("decode", "state", "panel", "matrix", "graphs", "values", "table", "controls")  # In order of dependency.
TARGET_PAGE_BYTES = 5_700_000
BYTES_PER_SUBJECT_VALUE = 3.2  # An upper bound for `encode_array` on connectivity values.
BYTES_PER_EDGE_INDEX = 7
MIN_SUBJECT_EDGES = 50
PALETTE_SIZE = 129


class Explorer(HTMLPage):
    """A self-contained interactive page, which needs no network access and displays in Jupyter."""

    sandbox_permissions = "allow-scripts allow-downloads"


def render_explorer(data: ExplorerData) -> Explorer:
    """Build the page. The subjects' values take the bytes that the rest leaves of `TARGET_PAGE_BYTES`."""
    assets, bokeh = resources.files(__package__) / "assets", metadata.distribution("bokeh")
    libraries = [bokeh.locate_file(f"bokeh/server/static/js/{name}").read_text("utf-8") for name in BOKEH_SCRIPTS]
    measures = [_serialize_measure(measure) for measure in data.measures]
    payload = {
        "regions": describe_regions(data.regions),
        "measures": measures,
        "palettes": {
            name: [to_hex(color) for color in colormaps[cmap](np.linspace(0, 1, PALETTE_SIZE))]
            for name, cmap in (("diverging", DIVERGING_CMAP), ("sequential", "YlGnBu"))
        },
    }
    free_bytes = TARGET_PAGE_BYTES - len(json.dumps(payload)) - sum(map(len, libraries))
    sample_count = sum(measure.subject_values is not None for measure in data.measures)
    for measure, serialized in zip(data.measures, measures, strict=True):
        if measure.subject_values is not None:
            serialized["sample"] = _serialize_subject_values(measure.subject_values, free_bytes / sample_count)
    template = jinja2.Environment(autoescape=True).from_string((assets / "explorer.html").read_text("utf-8"))
    page = template.render(
        title=data.title,
        headline=data.findings[0].text if data.findings else "",
        warnings=[finding.text for finding in data.findings if finding.needs_look],
        style=(assets / "explorer.css").read_text("utf-8"),
        libraries=libraries,
        script="\n".join((assets / f"{name}.js").read_text("utf-8") for name in SCRIPTS),
        payload=payload,
    )
    return Explorer(page)


def _serialize_measure(measure: Measure) -> dict[str, object]:
    maps = [_serialize_map(edge_map) for edge_map in measure.maps]
    return {"name": measure.name, "note": measure.note, "sampleLabel": measure.sample_label, "maps": maps}


def _serialize_map(edge_map: EdgeMap) -> dict[str, object]:
    return {
        "name": edge_map.name,
        "values": encode_array(edge_map.values),
        "isCondition": edge_map.is_condition,
        "isSigned": edge_map.is_signed,
        "level": edge_map.level,
        "statistics": [{"name": name, "values": encode_array(values)} for name, values in edge_map.statistics.items()],
        "tests": [
            {"name": name, "values": encode_array(values, round_up=True)}
            for name, values in edge_map.adjusted_p_values.items()
        ],
    }


def _serialize_subject_values(sample: SubjectValues, max_bytes: float) -> dict[str, object]:
    edge_bytes = len(sample.subjects) * BYTES_PER_SUBJECT_VALUE + BYTES_PER_EDGE_INDEX
    count = max(MIN_SUBJECT_EDGES, int(max_bytes / edge_bytes))
    return {
        "edges": sample.edges[:count].tolist(),
        "values": encode_array(sample.values[:, :count].T),
        "subjects": sample.subjects.tolist(),
        "predictor": sample.predictor.tolist(),
    }
