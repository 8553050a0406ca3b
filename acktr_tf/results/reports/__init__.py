"""Renders comparisons as tables, plots, JSON and HTML."""
