import inspect
import shlex
from typing import Literal, get_args, get_origin

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from nilearn_glag.cli import app
from nilearn_glag.cli.help import EXAMPLES

COMMANDS = get_command(app).commands


@pytest.mark.parametrize("name", COMMANDS)
def test_help_is_complete_at_80_columns(name):
    output = CliRunner().invoke(app, [name, "--help"], env={"COLUMNS": "80"}).output
    assert max(map(len, output.splitlines())) <= 80
    for parameter in COMMANDS[name].params:
        for text in (*parameter.opts, *parameter.secondary_opts):
            assert text in output
    for annotation in inspect.get_annotations(COMMANDS[name].callback).values():
        if get_origin(value_type := getattr(annotation, "__origin__", None)) is Literal:
            assert "|".join(get_args(value_type)) in output
    for arguments in EXAMPLES[name]:
        assert arguments in output
        COMMANDS[name].make_context(name, shlex.split(arguments))  # Raises for an unknown option or choice.
