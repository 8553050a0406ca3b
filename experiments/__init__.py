"""The paper's experiments, and benchmarks against other implementations."""
