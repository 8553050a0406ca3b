"""K-FAC's settings."""

import dataclasses

from acktr_tf.errors import UsageError
from acktr_tf.kfac.damping import DAMPING_FORMS

_POSITIVE_FIELDS = (
    *("max_kl", "damping", "statistics_period", "inverse_period"),
    *("patch_examples", "max_factor_size"),
)
_CHOICES: dict[str, tuple] = {
    "damping_form": tuple(DAMPING_FORMS),
    "kl_estimator": ("auto", "kronecker", "full"),
    "block_version": (1, 2),
}

FORMER_BEHAVIOR = {"block_version": 1, "statistics_period": 1}
"""The values of these fields for an optimizer that was saved before they existed."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class KfacConfig:
    """The defaults suit supervised learning. The ACKTR presets set every field they use."""

    max_kl: float = 0.01
    """δ, the trust region: the KL divergence that one step may cause, in nats."""
    damping: float = 0.001
    """λ, added to the curvature."""
    max_relative_damping: float = 0.0
    """Caps λ at this multiple of the trace of the input-dependent curvature. 0 sets no cap."""
    damping_form: str = "factored"
    """`factored` splits λ between the two factors. `eigen` adds it to their exact product."""
    momentum: float = 0.65
    kl_estimator: str = "auto"
    """The Fisher in the step size's ΔᵀFΔ. `kronecker` is K-FAC's own estimate. `full` takes the
    larger of that and the batch's full Fisher. `auto` is `full` only if `momentum` is 0."""
    factor_decay: float = 0.9
    """The decay of the factors' moving averages, at each batch of statistics."""
    statistics_period: int = 4
    """Steps between the batches that `observe` uses. The first few intervals are shorter."""
    inverse_period: int = 3
    """Batches of statistics between inversions. The first few intervals are shorter."""
    patch_examples: int = 16
    """The number of examples of a batch whose patches contribute to a convolution's A."""
    max_factor_size: int = 4096
    """A wider factor keeps only diagonal sub-blocks, with about `max_factor_size`² entries."""
    seed: int = 0
    """Seeds the outputs that are sampled for the Fisher."""
    block_version: int = 2
    """1 gives embeddings, attention, recurrent layers, Conv1D and Conv3D only diagonal blocks."""

    def __post_init__(self) -> None:
        for name in _POSITIVE_FIELDS:
            if not getattr(self, name) > 0:
                raise UsageError(f"{name} must be above 0, not {getattr(self, name)}.")
        for name in ("momentum", "factor_decay"):
            if not 0 <= getattr(self, name) < 1:
                raise UsageError(f"{name} must be in [0, 1), not {getattr(self, name)}.")
        if not self.max_relative_damping >= 0:
            raise UsageError(
                f"max_relative_damping must be 0 or more, not {self.max_relative_damping}."
            )
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise UsageError(
                    f"{name} must be {' or '.join(map(str, choices))}, not {getattr(self, name)!r}."
                )
