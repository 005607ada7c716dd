"""A paper's reliability table, figures and methods, from what the group level wrote."""

from pathlib import Path

from nilearn_glag import GroupResults, load_results, plotting


def write_paper(out: Path) -> None:
    """Read ``out/group``, write into ``out/paper``, and print the verdict and the table."""
    group, directory = load_results(out / "group"), out / "paper"
    assert isinstance(group, GroupResults)
    reliability = group.reliability
    directory.mkdir(exist_ok=True)
    reliability.paper_table().to_csv(directory / "table_1.tsv", sep="\t")
    (directory / "methods.txt").write_text(group.summary["methods"] + "\n", encoding="utf-8")
    figures = {
        "reliability": (plotting.plot_reliability, reliability.table),
        "edges": (plotting.plot_icc, reliability.table),
        "identifiability": (plotting.plot_identifiability, reliability.table),
        "scan_time": (plotting.plot_scan_time, reliability.by_scan_time),
        "networks": (plotting.plot_reliability_by_network, reliability.by_network),
        "motion": (plotting.plot_qcfc, reliability.by_motion),
    }
    for name, (plot, table) in figures.items():
        if len(table):
            plot(group, output_file=directory / f"{name}.pdf")
    print(*group.summary["verdict"], "", reliability, "", f"The table and the figures are in {directory}.", sep="\n")
