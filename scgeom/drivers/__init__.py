"""Covariates of cells, and how much of a map follows each."""
