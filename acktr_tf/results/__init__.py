"""Log readers, the paper's metrics, published scores and reports. Imports no TensorFlow."""
