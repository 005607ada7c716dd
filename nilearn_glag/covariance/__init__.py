"""The collaborative graphical lasso, its model selection, the cohort prior and the tangent space."""
