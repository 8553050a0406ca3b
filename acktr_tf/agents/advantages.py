"""Advantages and value targets, whatever the scale and the offset of the rewards."""

from typing import NamedTuple

import numpy as np

from acktr_tf.agents.reducer import SINGLE_LEARNER, Reducer
from acktr_tf.config import AdvantageConfig
from acktr_tf.data import returns
from acktr_tf.data.trajectory import Trajectory, flatten_time
from acktr_tf.envs.vector.sharding import concatenate_observations
from acktr_tf.graphs import HostVariable
from acktr_tf.policies.critics import Critic

# Batches smaller than this move the return's moments only part of the way.
_MOMENT_WINDOW = 1024
_MAX_STD_RATIO = 10.0
_GAMMA_WARMUP_STEPS = 150_000
_PEAK_WINDOW, _PEAK_DECAY = 15, 0.9995
# Advantages below this fraction of their peak size shorten the actor's step, as their variance.
_FULL_STEP_FRACTION = 0.07
_HEADROOM_WEIGHT = 0.1


class Estimates(NamedTuple):
    """`values`, `advantages` and `returns` are [time, envs], in the rewards' units.

    They cover the environments of all learners, and `critic_states` only this learner's.

    Attributes:
        value_offset: what was added to the critic's values to make the mean TD error 0.
        headroom: the most return that a better policy could gain, given `max_reward`.
        max_reward: the best reward so far.
        critic_states: a recurrent critic's states, as `Trajectory.states`.
        is_valid: whether each step is a transition, and not only a reset.
    """

    values: np.ndarray
    advantages: np.ndarray
    returns: np.ndarray
    value_offset: float
    headroom: float
    max_reward: float
    critic_states: np.ndarray | None
    is_valid: np.ndarray


class PeakTracker:
    """The slowly decaying maximum of a running median, which a few outliers do not raise."""

    def __init__(self) -> None:
        self.state = HostVariable(np.zeros(1 + _PEAK_WINDOW))

    def update(self, value: float) -> float:
        """Adds `value`, and returns the peak."""
        peak, _, *recent = np.append(self.state.numpy(), value)
        peak = max(_PEAK_DECAY * peak, sorted(recent)[_PEAK_WINDOW // 2])
        self.state.assign(np.array([peak, *recent]))
        return peak


class AdvantageEstimator:
    """With `normalize_returns`, the critic's head predicts standardised returns."""

    def __init__(
        self,
        critic: Critic,
        config: AdvantageConfig,
        sequence_length: int = 1,
        reducer: Reducer = SINGLE_LEARNER,
    ) -> None:
        self._reducer = reducer
        self._critic, self._config, self._sequence_length = critic, config, sequence_length
        self._critic_state: np.ndarray | None = None
        # The sample count, mean and standard deviation. Until the returns vary, values are equal.
        self._moments = HostVariable([0.0, 0.0, float(not config.normalize_returns)])
        self._max_reward = HostVariable(np.finfo(float).min)
        self._return_std, self._advantage_std = PeakTracker(), PeakTracker()
        self.variables = {
            "return_moments": self._moments,
            "max_reward": self._max_reward,
            "peak_return_std": self._return_std.state,
            "peak_advantage_std": self._advantage_std.state,
        }

    def estimate(self, trajectory: Trajectory, total_steps: int = 0) -> Estimates:
        """Returns the estimates for the trajectory after `total_steps`, and changes no state."""
        rewards, terminated = trajectory.rewards, trajectory.terminated
        predictions, critic_states = self._predict_values(trajectory)
        done = terminated | trajectory.truncated
        valid = np.ones_like(done) if trajectory.is_valid is None else trajectory.is_valid
        # A few numbers a step, from which every learner computes the whole batch's statistics.
        predictions, rewards, terminated, done, valid = self._reducer.gather_envs(
            predictions, rewards, terminated, done, valid
        )
        # For the statistics. A batch without a valid step has no other to take them from.
        sample = valid if valid.any() else ~valid
        config, (count, mean, std) = self._config, self._moments.numpy()
        # With the full horizon from the start, a robot learns to stand still before it has a gait.
        remaining = max(1 - total_steps / _GAMMA_WARMUP_STEPS, 0)
        gamma = config.gamma - remaining * max(config.gamma - config.initial_gamma, 0)
        values, discounts = mean + std * predictions.astype(float), gamma * ~terminated
        max_reward, offset = max(float(self._max_reward.numpy()), rewards[sample].max()), 0.0
        headroom = returns.compute_headroom(rewards[sample], discounts[sample], max_reward, gamma)
        if config.standardize_advantages and config.normalize_returns:
            values = returns.bound_values(values, headroom)
        td_errors = rewards + discounts * values[1] - values[0]
        if config.normalize_returns:
            weight = _compute_batch_weight(count, rewards.size)
            offset = weight * returns.compute_value_offset(td_errors[sample], discounts[sample])
            td_errors -= offset * (1 - discounts)
            # Standardising would magnify the rounding errors that a constant reward leaves.
            td_errors[np.abs(td_errors) < 1e-14 * np.abs(values[0] + offset)] = 0
        advantages, errors = (
            returns.compute_gae(td_errors * valid, done, gamma, gae_lambda)
            for gae_lambda in (config.gae_lambda, config.critic_lambda)
        )
        values = values[0] + offset
        return Estimates(
            values, advantages, values + errors, offset, headroom, max_reward, critic_states, valid
        )

    def update_statistics(self, estimates: Estimates) -> float:
        """Adapts the scales to a batch, and returns the fraction of a full step that it merits.

        Standardising gives every batch full-size advantages. Once a task is solved they are mostly
        the critic's errors, and full steps on them would outweigh the rare batch with a failure.
        """
        self._max_reward.assign(estimates.max_reward)
        if estimates.critic_states is not None:
            self._critic_state = estimates.critic_states[-1].copy()
        if self._config.normalize_returns:
            self._update_return_moments(estimates)
        if not self._config.standardize_advantages:
            return 1.0
        std = float(estimates.advantages.std())
        threshold = _FULL_STEP_FRACTION * self._advantage_std.update(std)
        # Small advantages far below the best return are a local optimum, which needs full steps.
        signal = max(std, _HEADROOM_WEIGHT * estimates.headroom)
        return (signal / threshold) ** 2 if signal < threshold else 1.0

    def standardize(self, estimates: Estimates) -> tuple[np.ndarray, np.ndarray, float]:
        """Returns this learner's advantages and value targets, and the critic's squared error."""
        _, mean, std = self._moments.numpy()
        scale = std or 1.0
        if self._config.standardize_advantages:
            advantages, valid = np.zeros_like(estimates.advantages), estimates.is_valid
            if valid.any():
                advantages[valid] = returns.standardize(estimates.advantages[valid])
        else:
            advantages = estimates.advantages / scale
        value_loss = float(np.mean(((estimates.returns - estimates.values) / scale) ** 2))
        select = self._reducer.select_own_envs
        return select(advantages), select((estimates.returns - mean) / scale), value_loss

    def _predict_values(self, trajectory: Trajectory) -> tuple[np.ndarray, np.ndarray | None]:
        """Returns the critic's outputs at sₜ, and at sₜ₊₁ of the same episode, [2, time, envs]."""
        length, num_envs = trajectory.rewards.shape
        known, states = trajectory.values, trajectory.states
        if states is not None and known is None:
            known, states = self._unroll_critic(trajectory, np.zeros_like(states[0]))
        remaining = [
            flatten_time(x[0 if known is None else length :]) for x in trajectory.observations
        ]
        finals = trajectory.final_observations
        observations = concatenate_observations([remaining, *finals.values()])
        if states is None:
            predictions = self._critic.predict_values(observations)
        else:
            # A final observation continues from the state of the episode that it ends.
            state = np.vstack([states[-1], *(states[t + 1, index] for t, index in finals)])
            starts = np.pad(trajectory.episode_starts[-1:], [(0, 0), (0, len(finals))])
            sequences = [x[None] for x in observations]
            predictions = self._critic.predict_sequences(sequences, state, starts)[0][0]
        if known is not None:
            predictions = np.append(known, predictions)
        values, final_values = np.split(predictions, [(length + 1) * num_envs])
        values = np.stack([values[:-num_envs], values[num_envs:]]).reshape(2, length, num_envs)
        for index, value in zip(trajectory.final_observations, final_values, strict=True):
            values[1][index] = value
        return values, states

    def _unroll_critic(self, trajectory: Trajectory, zeros: np.ndarray) -> list[np.ndarray]:
        """Returns a separate critic's outputs and states, as the trajectory has a shared one's."""
        values, states = [], [(zeros if self._critic_state is None else self._critic_state)[None]]
        for start in range(0, len(trajectory.rewards), self._sequence_length):
            steps = slice(start, start + self._sequence_length)
            outputs, new_states = self._critic.predict_sequences(
                [x[steps] for x in trajectory.observations],
                states[-1][-1],
                trajectory.episode_starts[steps],
            )
            values.append(outputs)
            states.append(new_states)
        return [np.concatenate(values), np.concatenate(states)]

    def _update_return_moments(self, estimates: Estimates) -> None:
        """Also rescales the head, so the values stay the same (PopArt, van Hasselt et al. 2016)."""
        count, old_mean, old_std = self._moments.numpy()
        old_mean += estimates.value_offset
        deviations = estimates.returns - old_mean
        weight = _compute_batch_weight(count, deviations.size)
        mean = old_mean + weight * deviations.mean()
        # In the peak's units the critic's steps keep what it knows of states that it now avoids.
        std = max(deviations.std(), self._return_std.update(deviations.std())) or old_std
        if old_std:
            # One extreme reward must not set the size of the critic's steps.
            std = old_std * np.clip(std / old_std, 1 / _MAX_STD_RATIO, _MAX_STD_RATIO) ** weight
            self._critic.rescale_outputs(old_std / std, (old_mean - mean) / std)
        self._moments.assign(np.array([count + deviations.size, mean, std]))


def _compute_batch_weight(count: float, batch_size: int) -> float:
    return min(1.0, batch_size / min(count + batch_size, _MOMENT_WINDOW))
