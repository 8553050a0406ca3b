"""Computes metrics, and groups runs by task and settings."""
