"""Downloads and simulation."""
