"""The explorer's size, build time and reaction times at 419 regions, in Chromium at 1366 x 768.

The connectomes are simulated and dense, which is the worst case for size and speed. Reaction time runs from the
event to the second animation frame after Bokeh is idle, so it includes painting.
"""

import shutil
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from playwright.sync_api import Page, sync_playwright
from timing import print_table, time_call

from nilearn_glag import PermutedGraphicalLasso, compare_groups, plotting
from nilearn_glag.datasets.simulation import simulate_scans

REGION_COUNT, SUBJECT_COUNT, REPEAT_COUNT = 419, 300, 5
NETWORKS = ["Visual", "Somatomotor", "Dorsal attention", "Ventral attention", "Limbic", "Frontoparietal", "Default"]
# JavaScript statements, in order. `odd` alternates between repeats, so that each changes the page.
ACTIONS = {
    "measure": "set('measure', 'selectedIndex', odd ? 0 : 1)",
    "criterion": "set('criterion', 'selectedIndex', odd ? 0 : 1)",
    "threshold": "set('slider', 'value', odd ? 0.4 : 0.5)",
    "all edges shown": "set('slider', 'value', odd ? 1 : 0.995)",
    "sort all edges": "document.querySelectorAll('th')[odd ? 0 : 2].click()",
    "select an edge": "document.getElementById('rows').rows[odd ? 1 : 2].click()",
    "network": "set('network', 'selectedIndex', odd ? 0 : 1)",
    "search": "set('search', 'value', odd ? '' : '12')",
}
TIME_ACTION = """async (odd) => {
  const set = (id, key, value) => Object.assign(document.getElementById(id), {[key]: value}).oninput()
  const start = performance.now()
  ACTION
  await Promise.all(Object.values(explorer.panels).map(({view}) => view.ready))
  for (let frame = 0; frame < 2; frame++) await new Promise(requestAnimationFrame)
  return performance.now() - start
}"""


def simulate_results() -> dict[str, tuple[object, dict[str, object]]]:
    """Return a subject with two sessions, and a comparison of two large groups."""
    rng = np.random.default_rng(0)
    coords = rng.uniform((-60, -90, -30), (60, 60, 65), (REGION_COUNT, 3))
    scans = simulate_scans(region_count=REGION_COUNT, volume_count=900)
    subject = PermutedGraphicalLasso(0.1, alignment="identity").fit(scans).results()
    subjects = [rng.standard_normal((150, REGION_COUNT), np.float32) for _ in range(SUBJECT_COUNT)]
    with warnings.catch_warnings(action="ignore"):
        change = compare_groups(subjects[::2], subjects[1::2], alignment="identity", n_permutations=100)
    options = {"coords": coords, "networks": list(rng.choice(NETWORKS, REGION_COUNT))}
    return {"subject": (subject, options), f"{SUBJECT_COUNT} subjects": (change, options)}


def measure_page(page: Page, source: object, options: dict[str, object], path: Path) -> dict[str, float]:
    """Return the page's size, and each action's median and maximum time."""
    plotting.view_comparison(source, **options).save_as_html(path)
    figures = {"MB": path.stat().st_size / 1e6}
    figures["build, ms"] = 1000 * time_call(lambda: plotting.view_comparison(source, **options))
    start = time.perf_counter()
    page.goto(path.as_uri())
    page.wait_for_function("() => window.explorer")
    figures["load, ms"] = 1000 * (time.perf_counter() - start)
    for name, action in ACTIONS.items():
        script = TIME_ACTION.replace("ACTION", action)
        times = [page.evaluate(script, repeat % 2) for repeat in range(2 * REPEAT_COUNT)]
        figures |= {f"{name}, median ms": np.median(times), f"{name}, maximum ms": max(times)}
    return figures


def main() -> None:
    """Print the table."""
    sources = simulate_results()
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as directory:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-quic"])
        page, path = browser.new_page(viewport={"width": 1366, "height": 768}), Path(directory) / "explorer.html"
        figures = {name: measure_page(page, *arguments, path) for name, arguments in sources.items()}
    print_table(f"The explorer at {REGION_COUNT} regions", figures)


if __name__ == "__main__":
    main()
