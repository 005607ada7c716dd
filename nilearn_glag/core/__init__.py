"""Scans, regions, findings, exceptions, settings and the data of results."""
