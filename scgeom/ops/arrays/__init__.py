"""Matrices of any kind, sparse graphs, and numerical routines on them."""
