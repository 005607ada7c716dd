"""Confound regression, scrubbing and temporal filtering."""
