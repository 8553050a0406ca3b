"""Loading, evaluating and exporting a trained policy."""
