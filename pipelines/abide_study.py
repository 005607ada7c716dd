"""From ABIDE's time series to a paper's tables and figures: does the connectome differ in autism?"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
from real_data import get_data_directory

from nilearn_glag import fit_connectome_glm, load_cc200_regions, plotting

MAX_MEAN_FD_MM = 0.2
FORMULA = "C(group, Treatment('control')) + age + sex + mean_fd + C(site)"
TABLES = ("sample", "omnibus", "networks", "regions", "components", "site_effects", "detectable_effects", "excluded")


def main() -> None:
    """Write the tables, the figures, the methods and the report."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_directory", type=Path)
    parser.add_argument("--term", default="group")
    parser.add_argument("--permutations", type=int, default=5000)
    options = parser.parse_args()
    study, output = get_data_directory() / "studies" / "abide", options.output_directory
    design = pd.read_table(study / "participants.tsv", index_col=0).query(f"mean_fd < {MAX_MEAN_FD_MM}")
    scans = pd.Series({subject: np.load(study / f"{subject}.npz")["scan1"] for subject in design.index})
    scans = scans[~scans.map(np.ndarray.tobytes).duplicated()]  # The model refuses a scan that occurs twice.

    result = fit_connectome_glm(
        scans, design, FORMULA, options.term, regions=load_cc200_regions(), n_permutations=options.permutations
    )

    output.mkdir(parents=True, exist_ok=True)
    for name in TABLES:
        getattr(result, name).to_csv(output / f"{name}.tsv", sep="\t", index=False)
    result.edges.query("significant").to_csv(output / "significant_edges.tsv", sep="\t", index=False)
    (output / "methods.txt").write_text(result.methods, encoding="utf-8")
    result.generate_report().save_as_html(output / "report.html")
    for kind in ("correlation", "tangent"):
        plotting.plot_group_means(result, kind=kind, output_file=output / f"{kind}_edges.pdf")
    pair = result.networks.loc[result.networks["p_value"].idxmin()]
    plotting.plot_network_values(
        result, pair["network_1"], pair["network_2"], kind=pair["kind"], output_file=output / "network_values.pdf"
    )
    plotting.plot_circle(result, kind="correlation", output_file=output / "significant_edges.pdf")
    print("\n".join(result.verdict))


if __name__ == "__main__":
    main()
