"""Reads runs from their log files, and the published scores."""
