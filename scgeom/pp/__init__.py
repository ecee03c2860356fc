"""Preprocessing."""

from ._recipe import recipe_pbmc, select_genes
from ._standardize import standardize

__all__ = ["recipe_pbmc", "select_genes", "standardize"]
