"""The bibliography of the methods paragraphs. A test checks that every citation in the source has an entry."""

import re

SURNAME = r"[A-Z][a-z]+(?:-?[A-Z][a-z]+)?"
# "Authors, year" or "Authors (year)". A second surname before "et al." distinguishes two works of one year.
CITATION_PATTERN = re.compile(rf"\b({SURNAME}(?:(?:, {SURNAME})? et al\.| and {SURNAME})?)(?:, | \()((?:19|20)\d\d)\b")

REFERENCES = {
    "Abraham et al., 2014": "Machine learning for neuroimaging with scikit-learn. Frontiers in Neuroinformatics 8, 14.",
    "Baggio et al., 2018": "Statistical inference in brain graphs using threshold-free network-based statistics. "
    "Human Brain Mapping 39, 2289–2302.",
    "Bartlett, 1946": "On the theoretical specification and sampling properties of autocorrelated time-series. "
    "Supplement to the Journal of the Royal Statistical Society 8, 27–41.",
    "Bell and McCaffrey, 2002": "Bias reduction in standard errors for linear regression with multi-stage samples. "
    "Survey Methodology 28, 169–181.",
    "Benjamini and Hochberg, 1995": "Controlling the false discovery rate: a practical and powerful approach to "
    "multiple testing. Journal of the Royal Statistical Society B 57, 289–300.",
    "Bridgeford et al., 2021": "Eliminating accidental deviations to minimize generalization error and maximize "
    "replicability: applications in connectomics and genomics. PLOS Computational Biology 17, e1009279.",
    "Cicchetti, 1994": "Guidelines, criteria, and rules of thumb for evaluating normed and standardized assessment "
    "instruments in psychology. Psychological Assessment 6, 284–290.",
    "Ciric et al., 2017": "Benchmarking of participant-level confound regression strategies for the control of motion "
    "artifact in studies of functional connectivity. NeuroImage 154, 174–187.",
    "Craddock et al., 2012": "A whole brain fMRI atlas generated via spatially constrained spectral clustering. Human "
    "Brain Mapping 33, 1914–1928.",
    "Dadi et al., 2020": "Fine-grain atlases of functional modes for fMRI analysis. NeuroImage 221, 117126.",
    "Desikan et al., 2006": "An automated labeling system for subdividing the human cerebral cortex on MRI scans into "
    "gyral based regions of interest. NeuroImage 31, 968–980.",
    "Efron, 2004": "Large-scale simultaneous hypothesis testing: the choice of a null hypothesis. Journal of the "
    "American Statistical Association 99, 96–104.",
    "Fair et al., 2020": "Correction of respiratory artifacts in MRI head motion estimates. NeuroImage 208, 116400.",
    "Esteban et al., 2019": "fMRIPrep: a robust preprocessing pipeline for functional MRI. Nature Methods 16, 111–116.",
    "Finn et al., 2015": "Functional connectome fingerprinting: identifying individuals using patterns of brain "
    "connectivity. Nature Neuroscience 18, 1664–1671.",
    "Fiori et al., 2013": "Robust multimodal graph matching: sparse coding meets graph matching. Advances in Neural "
    "Information Processing Systems 26, 127–135.",
    "Foygel and Drton, 2010": "Extended Bayesian information criteria for Gaussian graphical models. Advances in "
    "Neural Information Processing Systems 23, 604–612.",
    "Friedman et al., 2008": "Sparse inverse covariance estimation with the graphical lasso. Biostatistics 9, 432–441.",
    "Henderson, 1953": "Estimation of variance and covariance components. Biometrics 9, 226–252.",
    "Holm, 1979": "A simple sequentially rejective multiple test procedure. Scandinavian Journal of Statistics 6, "
    "65–70.",
    "Ledoit and Wolf, 2004": "A well-conditioned estimator for large-dimensional covariance matrices. Journal of "
    "Multivariate Analysis 88, 365–411.",
    "Mehta et al., 2024": "XCP-D: a robust pipeline for the post-processing of fMRI data. Imaging Neuroscience 2, "
    "1–26.",
    "Nooner et al., 2012": "The NKI-Rockland Sample: a model for accelerating the pace of discovery science in "
    "psychiatry. Frontiers in Neuroscience 6, 152.",
    "Power et al., 2014": "Methods to detect, characterize, and remove motion artifact in resting state fMRI. "
    "NeuroImage 84, 320–341.",
    "Pruim et al., 2015": "ICA-AROMA: a robust ICA-based strategy for removing motion artifacts from fMRI data. "
    "NeuroImage 112, 267–277.",
    "Rolls et al., 2020": "Automated anatomical labelling atlas 3. NeuroImage 206, 116189.",
    "Schaefer et al., 2018": "Local-global parcellation of the human cerebral cortex from intrinsic functional "
    "connectivity MRI. Cerebral Cortex 28, 3095–3114.",
    "Shafiei et al., 2025": "Reproducible Brain Charts: an open data resource for mapping brain development and its "
    "associations with mental health. Neuron 113, 3758–3779.",
    "Shou et al., 2013": "Quantifying the reliability of image replication studies: the image intraclass correlation "
    "coefficient (I2C2). Cognitive, Affective, & Behavioral Neuroscience 13, 714–724.",
    "Shrout and Fleiss, 1979": "Intraclass correlations: uses in assessing rater reliability. Psychological Bulletin "
    "86, 420–428.",
    "Smyth, 2004": "Linear models and empirical Bayes methods for assessing differential expression in microarray "
    "experiments. Statistical Applications in Genetics and Molecular Biology 3, article 3.",
    "Tobe et al., 2022": "A longitudinal resource for studying connectome development and its psychiatric "
    "associations during childhood. Scientific Data 9, 300.",
    "Tzourio-Mazoyer et al., 2002": "Automated anatomical labeling of activations in SPM using a macroscopic "
    "anatomical parcellation of the MNI MRI single-subject brain. NeuroImage 15, 273–289.",
    "Varoquaux et al., 2010": "Brain covariance selection: better individual functional connectivity models using "
    "population prior. Advances in Neural Information Processing Systems 23, 2334–2342.",
    "Varoquaux et al., 2011": "Multi-subject dictionary learning to segment an atlas of brain spontaneous activity. "
    "Information Processing in Medical Imaging, 562–573.",
    "Varoquaux, Baronnet et al., 2010": "Detection of brain functional-connectivity difference in post-stroke "
    "patients using group-level covariance modeling. Medical Image Computing and Computer-Assisted Intervention, "
    "Lecture Notes in Computer Science 6361, 200–208.",
    "Westfall and Young, 1993": "Resampling-based multiple testing: examples and methods for p-value adjustment. "
    "Wiley, New York.",
    "Winkler et al., 2014": "Permutation inference for the general linear model. NeuroImage 92, 381–397.",
    "Yeo et al., 2011": "The organization of the human cerebral cortex estimated by intrinsic functional "
    "connectivity. Journal of Neurophysiology 106, 1125–1165.",
    "Zalesky et al., 2010": "Network-based statistic: identifying differences in brain networks. NeuroImage 53, "
    "1197–1207.",
}


def parse_citations(text: str) -> set[str]:
    """Return the author-year citations in ``text``, in the form of the keys of ``REFERENCES``."""
    return {f"{authors}, {year}" for authors, year in CITATION_PATTERN.findall(text)}


def format_references(methods: str) -> list[str]:
    """Return the bibliography of a methods paragraph. Users' names in it may resemble citations, and are skipped."""
    return [f"{key}. {REFERENCES[key]}" for key in sorted(parse_citations(methods) & REFERENCES.keys())]
