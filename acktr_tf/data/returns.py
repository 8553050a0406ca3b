"""k-step returns and generalised advantage estimation (Schulman et al. 2016)."""

import numpy as np


def compute_gae(
    td_errors: np.ndarray, done: np.ndarray, gamma: float, gae_lambda: float
) -> np.ndarray:
    """Returns Âₜ = Σᵢ (γλ)ⁱ δₜ₊ᵢ. All arrays are [time, envs].

    At λ = 1, Âₜ + V(sₜ) is the paper's k-step return.

    Args:
        td_errors: δₜ = rₜ + γV(sₜ₊₁) − V(sₜ).
        done: whether the sum stops after step t: at a termination, lost life or time limit.
    """
    result = td_errors.copy()
    carry = gamma * gae_lambda * ~done
    for t in reversed(range(len(result) - 1)):
        result[t] += carry[t] * result[t + 1]
    return result


def compute_value_offset(td_errors: np.ndarray, discounts: np.ndarray) -> float:
    """Returns the constant that, added to every value, makes the mean TD error 0.

    Gradient steps need about 1/(1 − γ) batches to find it, and meanwhile its error swamps the
    differences between rewards. Without terminations this is reward centring (Naik et al. 2024).
    With them, unlike a shift of the rewards, it leaves the task unchanged.

    Args:
        discounts: for each TD error, γ, or 0 at a termination.
    """
    return float(td_errors.mean() / (1 - discounts.mean())) if discounts.min() < 1 else 0.0


def compute_headroom(
    rewards: np.ndarray, discounts: np.ndarray, max_reward: float, gamma: float
) -> float:
    """Returns how far the mean value that `rewards` imply is below the highest possible return.

    Args:
        discounts: γ, or 0 at a termination, [time, envs] as `rewards`.
    """
    if gamma == 1:
        return np.inf
    max_return = max(max_reward / (1 - gamma), max_reward)
    headroom = compute_value_offset(max_return * (1 - discounts) - rewards, discounts)
    return headroom if headroom > 1e-12 * abs(max_return) else 0.0


def bound_values(values: np.ndarray, headroom: float) -> np.ndarray:
    """Shrinks V(sₜ) and V(sₜ₊₁), [2, time, envs], until no V(sₜ) is `headroom` above their mean.

    A policy that earns the best reward at every step would otherwise chase the critic's errors.
    """
    mean = values[0].mean()
    excess = values[0].max() - mean
    return values if excess <= headroom else mean + headroom / excess * (values - mean)


def standardize(x: np.ndarray) -> np.ndarray:
    # No fixed epsilon, which would swamp rewards of 1e-7.
    return (x - x.mean()) / (x.std() or 1.0)


def compute_explained_variance(predictions: np.ndarray, targets: np.ndarray) -> float:
    variance = targets.var()
    return float(1 - (targets - predictions).var() / variance) if variance else 0.0
