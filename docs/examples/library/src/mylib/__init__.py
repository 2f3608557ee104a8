"""A small kernel library."""
