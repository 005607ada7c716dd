"""The help pages of the commands, and their examples."""

from collections import defaultdict

from typer import Context
from typer.core import TyperCommand

EXAMPLES = {
    "demo": ["out"],
    "fit": ["test.nii.gz retest.nii.gz --out out", "test.tsv retest.tsv --density 0.1 --out out"],
    "nki": ["out --n-subjects 3 --dry-run", "out --n-subjects 3 --n-jobs 2"],
    "run": [
        "fmriprep out participant --participant-label 01 02",
        "fmriprep out group --compare sex --covariates age",
        'fmriprep out group --formula "age + sex" --term age',
    ],
    "compare": ["before.tsv after.tsv --out differences", "out --out differences --correction fwe"],
    "view": ["out --open", "out/group --out group.html"],
    "match": ["a.graphml b.graphml --out pairs.tsv"],
}


class DocumentedCommand(TyperCommand):
    """Prints help as plain lists, with examples. Typer's tables truncate names and choices at 80 columns."""

    def get_help(self, ctx: Context) -> str:  # type: ignore[override]
        """Return the usage, the parameters by panel, and the examples."""
        formatter = ctx.make_formatter()
        self.format_usage(ctx, formatter)
        self.format_help_text(ctx, formatter)
        panels = defaultdict(list)
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                title = getattr(parameter, "rich_help_panel", None) or f"{parameter.param_type_name.title()}s"
                panels[title].append(record)
        for title, records in panels.items():
            with formatter.section(title):
                formatter.write_dl(records, col_max=24)
        with formatter.section("Examples"):
            for arguments in EXAMPLES[str(self.name)]:
                formatter.write(f"  nilearn-glag {self.name} {arguments}\n")
        return formatter.getvalue().rstrip("\n")
