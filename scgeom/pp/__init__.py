"""Preprocessing."""

from ._neighbors import neighbors
from ._recipe import recipe_pbmc, select_genes
from ._standardize import standardize

__all__ = ["neighbors", "recipe_pbmc", "select_genes", "standardize"]
