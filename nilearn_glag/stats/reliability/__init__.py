"""Test-retest reliability."""
