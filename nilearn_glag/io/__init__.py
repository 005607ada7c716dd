"""Readers of tables, arrays, images, surfaces, lookup tables, confounds, graphs and BIDS derivatives."""
