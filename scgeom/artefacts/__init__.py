"""Preprocessing faults, told from the numbers alone. docs/artefacts.md gives the argument behind each threshold."""
