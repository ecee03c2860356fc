"""Preprocessing."""

from ._neighbors import neighbors
from ._recipe import recipe_pbmc, select_genes
from ._recover import recover_counts
from ._standardize import standardize

__all__ = ["neighbors", "recipe_pbmc", "recover_counts", "select_genes", "standardize"]
