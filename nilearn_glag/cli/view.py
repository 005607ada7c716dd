"""The command that writes the explorer of stored results."""

import webbrowser
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from nilearn_glag.cli.console import open_console, print_message


def view(
    directory: Annotated[
        Path, Argument(help="The results of a subject, group, comparison or model, or one *summary.json among them.")
    ],
    out: Annotated[
        Path | None, Option("--out", "-o", help="The HTML file. By default, explorer.html beside the report.")
    ] = None,
    open_page: Annotated[bool, Option("--open", help="Open the page in the default browser.")] = False,
) -> None:
    """Make an interactive page of stored results, with a linked matrix, circle, brain and table."""
    with open_console():
        from nilearn_glag.workflows.view import write_explorer

        path = write_explorer(directory, out)
    print_message(f"Explorer: {path}")
    if open_page:
        webbrowser.open(path.resolve().as_uri())
