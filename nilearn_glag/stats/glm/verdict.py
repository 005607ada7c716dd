"""The sentences of a model: its results, and its methods."""

import pandas as pd

from nilearn_glag import __version__
from nilearn_glag.core.findings import Finding
from nilearn_glag.core.glm import MEASURE_NAMES, GLMResult, format_p_value
from nilearn_glag.stats.glm.config import GLMConfig
from nilearn_glag.stats.glm.design import Design
from nilearn_glag.stats.glm.measures import TANGENT_SHRINKAGE
from nilearn_glag.stats.glm.omnibus import MAX_EDGE_WEIGHT, MEASURE_WEIGHTS
from nilearn_glag.stats.residual_correlations import RIDGE

LEVEL_NAMES = {"edges": "edges", "networks": "network pairs", "regions": "regions", "components": "components"}


def summarize_tests(result: GLMResult, design: Design, config: GLMConfig) -> list[Finding]:
    """Return the omnibus test, the results of each measure and, if no edge is significant, the detectable effects."""
    measures = [_summarize_measure(result, kind, design, config) for kind in result.omnibus["kind"]]
    detected = [MEASURE_NAMES[str(each.values["kind"])] for each in measures if each.values["is_significant"]]
    grouping, term = design.grouping, config.term.replace("`", "")
    relation, subject = "is associated with", term
    if grouping and len(grouping.levels) == 2:
        first, second = grouping.levels
        relation, subject = "differs with", f"{grouping.name}, {second} versus {first}"
        if config.is_comparison:
            relation, subject = "differs between", f"{first} and {second}"
    test = f"p = {format_p_value(result.omnibus_p_value)} over Pearson, partial and tangent-space connectivity"
    values = {"p_value": result.omnibus_p_value, "term": config.term}
    if result.omnibus_p_value <= config.level:
        headline = Finding(f"The connectome {relation} {subject} (omnibus test, {test}).", code="model.effect")
    else:
        text = f"The omnibus test did not show that the connectome {relation} {subject} ({test})"
        if detected:
            text += f", but some tests are significant in {' and in '.join(detected)}"
        headline = Finding(f"{text}.", code="model.local_effect" if detected else "model.no_effect")
    findings = [Finding(headline.text, code=headline.code, values=values), *measures]
    if not result.edges["significant"].any():
        findings.append(_describe_detectable_effects(result.detectable_effects, headline.code == "model.effect"))
    return findings


def _summarize_measure(result: GLMResult, kind: str, design: Design, config: GLMConfig) -> Finding:
    omnibus = result.omnibus.set_index("kind").loc[kind]
    tables = {level: table[table["kind"] == kind] for level in LEVEL_NAMES if len(table := getattr(result, level))}
    counts = {level: int(table["significant"].sum()) for level, table in tables.items()}
    parts = [
        f"{counts[level]:,} of {table['p_value'].count():,} {LEVEL_NAMES[level]}"
        for level, table in tables.items()
        if level != "components"
    ]
    edges = tables["edges"]
    if counts["edges"] and "t" in edges:
        positive_count = (edges["significant"] & (edges["t"] > 0)).sum()
        higher = f"higher in {design.grouping.levels[1]}" if design.grouping else "positive"
        parts[0] += f" ({positive_count:,} {higher}, {counts['edges'] - positive_count:,} "
        parts[0] += "lower)" if design.grouping else "negative)"
    name = MEASURE_NAMES[kind]
    text = (
        f"{name[0].upper()}{name[1:]}: whole-connectome p = {format_p_value(omnibus['p_fwe'])}, adjusted for the "
        f"three measures. Significant at {config.threshold}: {', '.join(parts)}."
    )
    if count := counts.get("components"):
        text += f" The network-based statistic finds {count} significant component{'s' * (count > 1)}."
    within_count = int((edges[config.get_adjusted_column(within_kind=True)] <= config.level).sum())
    if within_count and not counts["edges"]:
        text += f" Corrected within this measure alone, the number of significant edges is {within_count:,}."
    is_significant = bool(omnibus["significant"] or within_count or any(counts.values()))
    values = {"kind": kind, "p_value": float(omnibus["p_fwe"]), "is_significant": is_significant}
    return Finding(text, code="model.measure", values=values | {"significant_counts": counts})


def _describe_detectable_effects(table: pd.DataFrame, has_effect: bool) -> Finding:
    sizes = table[table["kind"] == "correlation"].groupby("level")["effect_size"].max()
    opening = "No single edge is significant." if has_effect else "This does not show that there is no effect."
    networks = f", and of {sizes['networks']:.2g} in a network pair" if "networks" in sizes else ""
    text = (
        f"{opening} In Pearson correlation, the sample has 80% power for a standardized effect of "
        f"{sizes['edges']:.2g} in one edge{networks}, after Bonferroni's correction."
    )
    return Finding(text, code="model.detectable_effect", values=sizes.to_dict())


def format_methods(result: GLMResult, design: Design, config: GLMConfig) -> str:
    """Return a paragraph for a paper's methods section."""
    subject_count, term = len(set(design.subjects)), config.term.replace("`", "")
    sample = f"{subject_count} subjects" + (f" ({len(design.table)} sessions)" if config.groups else "")
    if design.grouping:
        sizes = pd.Series(design.subjects).groupby(design.grouping.values).nunique()
        term += f" ({'; '.join(f'{name}, n = {n}' for name, n in zip(design.grouping.levels, sizes, strict=True))})"
    covariates = []
    for name in design.nuisance_terms:
        variable = design.matrix.variables.get(name)
        covariates.append(f"{name} ({len(variable.levels)} categories)" if variable and variable.levels else name)
    exchange = "permutations of the orthogonalized regressor" + (" within sites" if design.blocks.any() else "")
    rows = "each subject's mean over sessions" if config.groups else "each edge"
    if design.stratum == "within":
        exchange, rows = "random sign flips of whole subjects", "within-subject contrasts of each edge"
    weights = [f"{MEASURE_NAMES[kind]} {weight:g}" for kind, weight in MEASURE_WEIGHTS.items()]
    if config.permutes_edges:
        weights.append(f"largest edge statistic {MAX_EDGE_WEIGHT:g}")
    control = "Benjamini and Hochberg, 1995" if config.correction == "fdr" else "maximum statistic"
    family = "within each measure" if config.is_comparison else "over all three measures"
    if config.correction == "fwe" and not config.is_comparison:
        control += "; Westfall and Young, 1993"
    sentences = [
        f"Connectomes of {len(result.region_table)} regions from {sample} were analyzed with nilearn_glag "
        f"{__version__}.",
        len(result.excluded) and f"Quality control excluded {len(result.excluded)} further subjects.",
        "Three connectivity measures were computed: Fisher z-transformed Pearson correlation; partial correlation, "
        "approximated by the z-transformed correlation between the residuals of a ridge regression of each region on "
        f"all others (common to all scans, penalty {RIDGE:g} on the pooled correlation matrix); and tangent-space "
        f"connectivity (Varoquaux, Baronnet et al., 2010) of correlations shrunk by {TANGENT_SHRINKAGE:g} toward the "
        "identity, with their pooled mean as the reference. The last two were corrected for bias from scan length.",
        f"The effect of {term} was tested in a general linear model of {rows}"
        + (f", adjusted for {', '.join(covariates)}." if covariates else "."),
        design.matrix.omitted_terms and f"The test was of type II, without {', '.join(design.matrix.omitted_terms)}.",
        "Observations were weighted by their inverse residual variance across edges, and standard errors were "
        "heteroscedasticity-consistent (Bell and McCaffrey, 2002), with small variances of edges moderated upward "
        "(after Smyth, 2004).",
        f"Null distributions came from {config.n_permutations:,} {exchange} (Winkler et al., 2014).",
        "The primary test was an omnibus test: each measure's standardized effects were squared and summed over all "
        f"edges, and the weighted harmonic mean of the p-values ({', '.join(weights)}) was referred to its "
        "permutation distribution.",
        len(result.networks) and "Network pairs were tested on each observation's mean edge.",
        config.permutes_edges
        and "Regions were tested on the mean squared statistic of their edges. Connected components of edges with "
        f"p < {config.component_threshold:g} were tested by their extent with the network-based statistic (Zalesky et "
        "al., 2010) and with its threshold-free form (Baggio et al., 2018), controlling the family-wise error rate.",
        f"The other {'two-sided t' if len(design.labels) == 1 else 'F'} tests were thresholded at {config.threshold} "
        f"({control}), {family} and separately at each level of inference.",
    ]
    return " ".join(str(sentence) for sentence in sentences if sentence)
