"""Programs that run in a process of their own, most of them in a peer's environment.

Those that run a peer must be compatible with Python 3.6 and must not import acktr_tf.
"""
