"""Checks of arguments, values and memory."""
