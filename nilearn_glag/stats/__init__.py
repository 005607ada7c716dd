"""Statistical tests and reliability."""
