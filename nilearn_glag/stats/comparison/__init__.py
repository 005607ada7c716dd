"""Edgewise comparisons of two scans or two groups."""
