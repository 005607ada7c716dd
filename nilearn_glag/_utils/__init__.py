"""Linear algebra, edge vectors, JIT compilation, input limits and atomic files."""
