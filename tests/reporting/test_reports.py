import base64
import html
import re
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from scipy.stats import zscore
from simulation import simulate_scans, to_labeled_frame
from support import STORED_DIRECTORY

from nilearn_glag import CollaborativeGraphicalLasso, PermutedGraphicalLasso, Scan, load_results
from nilearn_glag.core.findings import Finding
from nilearn_glag.core.registration import pack_slices
from nilearn_glag.core.results import ExcludedRun
from nilearn_glag.plotting.canvas import use_offscreen_figures
from nilearn_glag.plotting.carpet import draw_carpets
from nilearn_glag.plotting.registration import draw_mean_images
from nilearn_glag.reporting.alignment import build_alignment_parts
from nilearn_glag.reporting.checks import CHECKS, list_checks
from nilearn_glag.reporting.links import insert_links
from nilearn_glag.reporting.page import Section, Table, render_report
from nilearn_glag.reporting.preload import load_report_resources
from nilearn_glag.reporting.registration import build_registration_parts
from nilearn_glag.reporting.session_comparison import build_comparison_section
from nilearn_glag.reporting.sessions import build_session_sections

COORDS = np.random.default_rng(0).uniform(-50, 50, (24, 3))
MARKUP_NAME = '<script>alert(1)</script><img src="x">$\\oops$'


def get_text(report):
    return html.unescape(re.sub(r"(?s)<style>.*</style>|<[^>]*>", " ", report.html))


def fit_sessions(runs, sessions):
    scans = [Scan(run, session=session) for run, session in zip(runs, sessions, strict=True)]
    return PermutedGraphicalLasso(0.1, alignment="identity").fit(scans).results()


def get_tables(section):
    return [part.rows for part in section.parts if isinstance(part, Table)]


def get_section_ids(report):
    return re.findall(r'<section id="(.*?)"', report.html)


def get_statuses(results):
    return {check.key: check.status for check in list_checks(results)}


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not shutil.which("chromium"):
        pytest.skip("chromium is not on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-quic"])


def test_generate_report_empty_connectome_and_unreliable_alignment():
    report = CollaborativeGraphicalLasso(5).fit(simulate_scans()[0]).generate_report(COORDS)
    assert 'data-code="edges.none"' in report.html
    assert "similarity-between-scans" not in get_section_ids(report)
    with pytest.warns(UserWarning):
        model = PermutedGraphicalLasso(0.1).fit(
            [simulate_scans()[0], np.random.default_rng(0).standard_normal((200, 24))]
        )
    report = model.generate_report()
    assert 'class="verdict warning"' in report.html
    assert re.search(r'data-check="(\w+)" data-status="(\w+)"', report.html).groups() == ("labels", "warning")
    assert "similarity-between-scans" in get_section_ids(report)
    assert not {"differences-between-sessions", "figure-similarity-between-scans-1.png"} & {
        *get_section_ids(report),
        *report.figures,
    }
    assert not pyplot.get_fignums()


def test_list_checks_passes_only_checks_that_ran():
    scans = simulate_scans()
    unchecked = dict.fromkeys(CHECKS, "unchecked") | dict.fromkeys(["regions", "duplicates", "solver"], "passed")
    assert get_statuses(CollaborativeGraphicalLasso(0.1).fit(scans).results()) == unchecked
    assert get_statuses(fit_sessions(scans, "ab")) == unchecked | {"volumes": "passed"}
    assert get_statuses(fit_sessions([scan[:, :5] for scan in scans], "ab")) == unchecked
    scans[0][40] = 0
    results = PermutedGraphicalLasso(0.1).fit(scans).results()
    assert get_statuses(results) == unchecked | {"labels": "passed", "volumes": "info"}
    partial = [*results.findings, Finding("", code="labels.not_checked", severity="unchecked")]
    assert get_statuses(replace(results, findings=partial))["labels"] == "unchecked"
    assert not list_checks(load_results(STORED_DIRECTORY / "format_2"))


def test_draw_carpets_order_and_censored_volumes():
    scan = simulate_scans()[0]
    scan[40] = 0
    _, carpet = draw_carpets(fit_sessions([scan], "a"), np.arange(24)[::-1]).axes
    image = carpet.images[0].get_array()
    assert np.flatnonzero(image.mask.any(axis=0)).tolist() == [40]
    np.testing.assert_allclose(image[0].compressed(), zscore(np.delete(scan[:, -1], 40)), atol=0.01)


def test_draw_mean_images_shows_corrected_image():
    dark, bright, atlas = np.zeros((3, 72, 72)), np.ones((3, 72, 72)), np.indices((3, 72, 72))[1] / 72
    slices = {"atlas": pack_slices(atlas), "found": pack_slices(dark)}
    records = {"a": {"slices": slices}, "b": {"slices": slices | {"repaired": pack_slices(bright)}}}
    [panel] = draw_mean_images(records).axes
    assert [half.mean() for half in np.hsplit(panel.images[0].get_array(), 2)] == [0, 1]


def test_generate_report_format_1_in_thread():
    results = load_results(STORED_DIRECTORY / "format_1")
    with ThreadPoolExecutor(1) as pool:
        pool.submit(load_report_resources).result()
        text = get_text(pool.submit(results.generate_report).result())
    assert all(sentence in text for sentence in results.summary["verdict"] + results.summary["needs_look"])
    assert f"{results.support.edges.query('significant')['estimate'].max():+.3f}" in text
    assert not pyplot.get_fignums()


def test_generate_report_stored_group_shows_verdict():
    group = load_results(STORED_DIRECTORY / "format_2_group")
    page = group.generate_report().html
    assert page.count("<p data-code=") == len(group.summary["verdict"]) > 0
    assert page.count('class="qc-warning"') == len(group.summary["needs_look"])


def test_render_report_warnings_first():
    findings = [Finding("Headline."), Finding("A note."), Finding("A warning.", needs_look=True)]
    page = render_report("Title", findings, [Section("Empty", [Table(pd.DataFrame())])], {}, "").html
    assert re.findall(r"<p data-code=\S+?( class=.qc-warning.)?>(.*?)</p>", page) == [
        ("", "Headline."),
        (' class="qc-warning"', "A warning."),
        ("", "A note."),
    ]
    assert 'class="verdict warning"' in page
    assert "Empty" not in page
    assert 'class="verdict"' in render_report("Title", findings[:2], [], {}, "").html


def test_build_session_sections_sessions_or_runs():
    runs = [*simulate_scans(volumes=(200,) * 4), *simulate_scans(volumes=(200, 200), seed=1)]
    [section] = build_session_sections(fit_sessions(runs, "aabbcc"))
    pearson = get_tables(section)[0].set_index("")
    edges = np.array([np.corrcoef(run.T)[np.triu_indices(24, 1)] for run in runs])
    assert list(pearson) == ["ses-a", "ses-b", "ses-c"]
    np.testing.assert_allclose(pearson, np.corrcoef(edges[::2] + edges[1::2]))
    [section] = build_session_sections(fit_sessions(runs[:3], "aaa"))
    assert section.title == "Similarity between runs"
    assert "not test-retest" in section.parts[0]


def test_build_alignment_parts_other_atlas():
    first, second = simulate_scans(volumes=(600, 600))
    scans = [to_labeled_frame(first), to_labeled_frame(second, [f"other{j}" for j in range(24)]).iloc[:, ::-1]]
    results = PermutedGraphicalLasso(0.1, alignment="blind").fit(scans).results()
    relabeled, paired, kept = (part.rows for part in build_alignment_parts(results))
    assert list(paired["original label"]) == [f"other{j}" for j in range(24)]
    assert relabeled.empty
    assert kept.empty


def test_build_comparison_section_planted_difference(rng):
    runs = simulate_scans(volumes=(600,) * 3)
    runs[2][:, [3, 17]] += 0.6 * runs[2][:, 3].std() * rng.standard_normal((600, 1))
    with use_offscreen_figures():
        section, methods = build_comparison_section(fit_sessions(runs, "abc"))
    counts, edges = get_tables(section)
    assert counts.iloc[0].tolist() == ["ses-b", 0, 0]
    assert edges.iloc[0, :2].tolist() == ["4", "18"]
    assert "Benjamini and Hochberg, 1995" in methods


def test_build_registration_parts_priority():
    results = fit_sessions(simulate_scans(volumes=(100,) * 5), "abcde")
    slices = dict.fromkeys(["atlas", "found"], pack_slices(np.indices((3, 72, 72))[1] / 72))
    record = {"flipped": False, "reference": None, "slices": slices}
    for scan, distance in zip(results.summary["scans"], [2, 9, 3, 8, 4], strict=True):
        status = "doubtful" if distance == 2 else "repaired"
        scan["registration"] = record | {"status": status, "distance_mm": distance}
    with use_offscreen_figures():
        _, *figures, note = build_registration_parts(results)
    assert [re.search(r"scan (\d)", part.caption)[1] for part in figures] == ["1", "2", "4"]
    assert re.findall(r"\d", note) == ["3", "5"]


def test_sortable_table_in_browser(browser, tmp_path):
    rows = pd.DataFrame({"subject": ["sub-10", MARKUP_NAME, "sub-9", "sub-1"], "fd": [0.10001, np.nan, -2, 0.1]})
    report = render_report("", [], [Section("Subjects", [Table(rows, sortable=True)])], {}, "")
    linked = insert_links(report.html, {"old": "old.html"}, {"sub-9": "old.html"})
    path = tmp_path / "report.html"
    path.write_text(insert_links(linked, {MARKUP_NAME: "a#b.html"}, {MARKUP_NAME: "javascript:x"}), "utf-8")
    page = browser.new_page()
    page.goto(path.as_uri())
    for column, expected in (("fd", [2, 3, 0, 1]), ("fd", [0, 3, 2, 1]), ("subject", [1, 3, 2, 0])):
        page.get_by_role("button", name=column).click()
        assert page.locator("td:first-child").all_inner_texts() == list(rows["subject"][expected])
    links = page.eval_on_selector_all(".pages a, td a[href]", "links => links.map(link => [link.text, link.href])")
    assert links == [[MARKUP_NAME, (tmp_path / name).as_uri()] for name in ("a#b.html", "javascript:x")]


def test_generate_report_in_browser(browser, tmp_path):
    first, second = simulate_scans()
    first[:, 9] = 0
    names = [MARKUP_NAME, *(f"r{j}" for j in range(1, 24))]
    with pytest.warns(UserWarning):
        model = PermutedGraphicalLasso(coords=COORDS).fit(
            [to_labeled_frame(first, names), to_labeled_frame(second[:, [1, 2, 0, *range(3, 24)]], names)]
        )
    results = model.results(title=MARKUP_NAME)
    excluded = [ExcludedRun("run-3.tsv", "too_few_volumes", "It has too few volumes.")]
    report = replace(results, informed=results.scans[1], excluded_runs=excluded).generate_report()
    report.save_as_html(tmp_path / "report.html")
    assert "<script" not in report._repr_html_()
    events, requests = [], []
    page = browser.new_page()
    for kind in ("console", "pageerror", "dialog"):
        page.on(kind, lambda event: events.append(event))
    page.on("request", lambda request: requests.append(request.url))
    page.goto((tmp_path / "report.html").as_uri())
    assert page.inner_text("h1") == MARKUP_NAME
    assert page.get_attribute(".verdict p", "data-code") == "edges.significant"
    assert page.locator("[data-code]").count() == len(results.findings)
    assert page.locator("[data-code]:visible.qc-warning").count() == len(results.summary["needs_look"]) > 0
    assert page.locator("[data-status=passed] p").count() and not page.locator("[data-status=passed] p:visible").count()
    assert get_section_ids(report) == [
        *("significant-edges", "shared-connectome", "informed-connectome", "similarity-between-scans"),
        *("differences-between-sessions", "alignment", "scans", "methods", "settings", "solver"),
    ]
    assert not page.locator("#settings table:visible, #solver p:visible").count()
    assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 7
    sources = page.evaluate("[...document.images].map(image => image.src.split(',')[1])")
    assert list(map(base64.b64decode, sources)) == list(report.figures.values())
    assert "run-3.tsv\ttoo_few_volumes" in page.inner_text("#scans table")
    page.set_viewport_size({"width": 400, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 400
    assert not events
    assert [url for url in requests if not url.startswith("data:")] == [(tmp_path / "report.html").as_uri()]
