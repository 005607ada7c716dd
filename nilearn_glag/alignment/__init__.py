"""Checking and correcting the correspondence of region labels across scans."""
