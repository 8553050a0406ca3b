"""Benchmarks against other implementations. README.md in this directory describes the method."""
