"""A run's directory: its settings, logs and checkpoints, and the policy that they hold."""
