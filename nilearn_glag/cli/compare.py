"""The command that compares two scans or sessions."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from nilearn_glag.cli.console import open_console, print_message
from nilearn_glag.cli.options import Confounds, OutputOption, add_settings_options
from nilearn_glag.core.settings import MODEL_SETTINGS, Settings


@partial(add_settings_options, without=MODEL_SETTINGS)
def compare(
    inputs: Annotated[
        list[Path], Argument(help="One subject's images or time series files, or the output directory of their fit.")
    ],
    out: OutputOption,
    session_label: Annotated[
        list[str] | None,
        Option(
            "--session-label", "--session_label", help="The two sessions or scan numbers to compare, if there are more."
        ),
    ] = None,
    n_first: Annotated[
        int | None, Option(help="The number of scans in the first condition, if file names give no sessions.")
    ] = None,
    correction: Annotated[
        Literal["fdr", "fwe"], Option(help="Control the false discovery rate, or the family-wise error rate.")
    ] = "fdr",
    level: Annotated[float, Option(help="The significance level of that correction.")] = 0.05,
    confounds: Confounds = None,
    *,
    settings: Settings,
) -> None:
    """Test which edges differ between two scans or sessions of one subject."""
    with open_console() as progress:
        from nilearn_glag.workflows.compare import ComparisonRequest, run_comparison

        request = ComparisonRequest(inputs, confounds or (), session_label or (), n_first, correction, level)
        differences = run_comparison(request, out, settings, progress)
    print_message("\n".join([*differences.verdict, f"Report: {out / 'report.html'}"]))
