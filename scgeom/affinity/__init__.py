"""Affinities: how alike each pair of points is."""
