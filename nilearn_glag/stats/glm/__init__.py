"""A general linear model for connectomes: `compute_measures`, then `build_design`, then `fit_glm`."""
