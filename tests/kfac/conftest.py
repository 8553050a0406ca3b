import keras
import pytest


@pytest.fixture
def use_float64():
    keras.utils.set_random_seed(0)
    keras.config.set_dtype_policy("float64")
    yield
    keras.config.set_dtype_policy("float32")
