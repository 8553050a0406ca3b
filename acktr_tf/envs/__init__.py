"""Atari, state and pixel environments behind one batched interface. Imports no TensorFlow."""
