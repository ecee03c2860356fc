"""Populations of cells in the data, free of any map: which cells are alike, how common they are, and their size."""
