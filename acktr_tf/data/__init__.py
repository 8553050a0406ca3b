"""Trajectories, their collection, returns and minibatches."""
