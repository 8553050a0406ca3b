"""Runs many training jobs, on one machine or on a Ray cluster. Imports no TensorFlow."""
