"""Gives one instance its own state of Python's and NumPy's global random generators."""

import random
from collections.abc import Callable
from typing import Any

import numpy as np

# Exchanging the states takes longer than a cheap step, so it ends if this many calls draw nothing.
_TRIAL_CALL_COUNT = 32


class GlobalGenerators:
    """Makes what an instance draws independent of which others share its process."""

    def __init__(self, seed: int) -> None:
        self.is_needed = True
        self._python_state = random.Random(seed).getstate()
        self._bit_generator = np.random.MT19937(seed)
        self._initial_states, self._call_count = self._get_states(), 0

    def call_function(self, function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        python_state, bit_generator = random.getstate(), np.random.get_bit_generator()
        random.setstate(self._python_state)
        np.random.set_bit_generator(self._bit_generator)
        try:
            return function(*args, **kwargs)
        finally:
            self._python_state = random.getstate()
            random.setstate(python_state)
            np.random.set_bit_generator(bit_generator)
            self._call_count += 1
            if self._call_count == _TRIAL_CALL_COUNT:
                self.is_needed = self._get_states() != self._initial_states

    def _get_states(self) -> tuple[Any, ...]:
        state = self._bit_generator.state["state"]
        return self._python_state, state["pos"], state["key"].tobytes()
