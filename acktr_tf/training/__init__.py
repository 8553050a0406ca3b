"""`train`, the training loop and its callbacks."""
