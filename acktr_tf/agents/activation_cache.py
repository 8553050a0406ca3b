"""Saves the gradient's forward pass, which acting has already computed.

With one gradient step a batch, the weights that learn are those that acted. The trunk's
pre-activations from the rollout therefore still hold, and only the backward pass remains.
"""

import contextlib
import itertools
from collections.abc import Callable, Iterator, Sequence

import keras

from acktr_tf.backend import tf
from acktr_tf.config import Config, GradientConfig
from acktr_tf.kfac.adapters import LayerAdapter, LayerCall
from acktr_tf.policies.networks import CONVOLUTIONAL
from acktr_tf.policies.policy import Policy

# A larger batch's activations would take more memory than the rest of the run.
_MAX_BATCH_SIZE = 4096


def create_activation_cache(policy: Policy, config: Config) -> ActivationCache | None:
    """Returns a cache where it is exact and pays: for our convolutions, without a normaliser."""
    actor_config = config.actor
    is_one_step = isinstance(actor_config, GradientConfig) and (
        actor_config.epochs == actor_config.minibatches == 1
    )
    is_unnormalized = all(encoder.normalizer is None for encoder in policy.encoders)
    is_convolutional = set(policy.network_names) <= set(CONVOLUTIONAL)
    is_exact = is_one_step and is_unnormalized and is_convolutional and not policy.core
    return (
        ActivationCache(policy.trunk) if is_exact and config.batch.size <= _MAX_BATCH_SIZE else None
    )


class ActivationCache:
    """For a trunk that calls each of its layers once, in order, as our own networks do."""

    def __init__(self, trunk: keras.Model) -> None:
        self._adapters = [LayerAdapter(layer) for layer in trunk.layers if layer.weights]

    @contextlib.contextmanager
    def record_calls(self, cached: Sequence[tf.Tensor] = ()) -> Iterator[list[list[LayerCall]]]:
        """Yields each layer's calls. The layers output `cached` pre-activations, if given."""
        with contextlib.ExitStack() as stack:
            pairs = itertools.zip_longest(self._adapters, cached)
            yield [stack.enter_context(adapter.record_calls(x)) for adapter, x in pairs]

    def compute_gradients(
        self,
        compute_loss: Callable[[], tf.Tensor],
        variables: Sequence[keras.Variable],
        cached_parts: Sequence[Sequence[tf.Tensor]],
    ) -> list[tf.Tensor]:
        """Returns ∇loss. Nothing reads the layers' own results, so the graph prunes them."""
        cached = [tf.concat(parts, axis=0) for parts in cached_parts]
        with self.record_calls(cached) as records, tf.GradientTape(persistent=True) as tape:
            tape.watch(cached)
            targets = [compute_loss()]
        # A cached tensor breaks the chain rule, so its gradient is passed on to the real layer.
        output_gradients = [tf.ones_like(targets[0])]
        for (call,), x in zip(records[::-1], cached[::-1], strict=True):
            output_gradients.append(tape.gradient(targets, x, output_gradients))
            targets.append(call.preactivations)
        return tape.gradient(targets, variables, output_gradients)
