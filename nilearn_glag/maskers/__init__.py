"""Parcellations and the extraction of regional time series."""
