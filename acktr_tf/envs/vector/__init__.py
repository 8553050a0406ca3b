"""Vector environments: several instances that step together."""
