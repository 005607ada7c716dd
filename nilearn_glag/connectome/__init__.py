"""The scikit-learn estimators and the cohort template."""
