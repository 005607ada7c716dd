"""Loading of the resources that every report needs."""

from nilearn_glag.plotting.canvas import build_symmetric_mappable, create_canvas, use_offscreen_figures
from nilearn_glag.plotting.glass_brain import trace_outline
from nilearn_glag.reporting.page import load_page_template, render_figure


def load_report_resources() -> None:
    """Load what the first report would: libraries, fonts, the template and the glass brain's outlines.

    It bypasses pyplot, so it may run on a background thread while images are being read.
    """
    load_page_template()
    with use_offscreen_figures():
        canvas = create_canvas(1, (2, 2), 1, title="Fonts")
    canvas.add_colorbar(build_symmetric_mappable(1), "Colors")
    render_figure(canvas.finalize(), "")
    for direction in "xyz":
        trace_outline(direction)
