"""Sums over all pairs of points: on tiles, by KeOps, along edges, or on a grid."""
