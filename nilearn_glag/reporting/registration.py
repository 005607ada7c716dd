"""The section of a subject's report on the atlas's fit to the images."""

from typing import cast

from nilearn_glag.core.findings import format_scan_numbers
from nilearn_glag.core.registration import Registration
from nilearn_glag.core.results import Results
from nilearn_glag.plotting.registration import draw_mean_images, plot_registration
from nilearn_glag.reporting.page import Part, render_figure

MAX_FIGURES = 3  # Each takes a tenth of a report's size limit.


def build_registration_parts(results: Results) -> list[Part]:
    """Show every image, then the misregistered in detail. Uncorrected, flipped and far displaced ones have priority."""
    registrations = (cast(Registration | None, scan.get("registration")) for scan in results.summary["scans"])
    records = {index: record for index, record in enumerate(registrations) if record and "slices" in record}
    if not records:
        return []
    names = {f"Scan {k + 1}" + " (corrected)" * (each["status"] == "repaired"): each for k, each in records.items()}
    caption = "The atlas outline on the mean image, in sagittal, coronal and axial slices."
    parts: list[Part] = [render_figure(draw_mean_images(names), caption)]
    misregistered = [index for index, record in records.items() if record["status"] in ("repaired", "doubtful")]

    def get_priority(index: int) -> tuple[bool, bool, float]:
        return records[index]["status"] != "repaired", records[index]["flipped"], records[index]["distance_mm"]

    ranked = sorted(misregistered, key=get_priority, reverse=True)
    parts += [_render_registration(index, records[index]) for index in sorted(ranked[:MAX_FIGURES])]
    if others := sorted(ranked[MAX_FIGURES:]):
        parts.append(
            f"Also misregistered, not shown: {format_scan_numbers(others)}. plot_registration draws any of them."
        )
    return parts


def _render_registration(index: int, record: Registration) -> Part:
    fault = f"was misregistered by {record['distance_mm']:.1f} mm"
    if record["flipped"]:
        fault = "was a mirror image of the reference"
    reference = f" The reference is {record['reference']}." if record["reference"] else ""
    caption = f"Mean image of scan {index + 1}, which {fault}. The contour is the atlas outline.{reference}"
    return render_figure(plot_registration(record), caption)
