"""The forces between cells on a map, from tabulated kernels."""
