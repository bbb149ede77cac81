"""Plots, notebook displays and self-contained report pages."""
