import ast
from pathlib import Path

import nilearn_glag
from nilearn_glag.reporting.references import REFERENCES, format_references, parse_citations


def test_parse_citations_every_key():
    for key in REFERENCES:
        authors, year = key.rsplit(", ", 1)
        assert parse_citations(f"A method ({key}; see text)") == parse_citations(f"As in {authors} ({year}).") == {key}


def test_format_references_skips_unknown_citation():
    [reference] = format_references("The site (Oslo, 2019) was tested (Holm, 1979).")
    assert reference.startswith("Holm, 1979. A simple")


def test_references_match_citations_in_source():
    cited = set()
    for path in Path(nilearn_glag.__file__).parent.rglob("*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text(encoding="utf-8")))) if path.name != "references.py" else []
        docstrings = {node.value for node in nodes if isinstance(node, ast.Expr)}
        for node in nodes:
            if isinstance(node, ast.Constant) and isinstance(node.value, str) and node not in docstrings:
                cited |= parse_citations(node.value)
    assert cited == set(REFERENCES)
