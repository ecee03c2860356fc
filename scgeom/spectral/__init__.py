"""Methods that are an eigendecomposition."""
