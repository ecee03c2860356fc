"""Numerical building blocks that know nothing of any method."""
