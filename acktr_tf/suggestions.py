"""Suggests the right name for an unknown flag, settings key or keyword argument."""

import difflib
from collections.abc import Collection

# The names in Stable-Baselines3, RL Baselines3 Zoo and baselines, our name, and any conversion.
_EQUIVALENTS = (
    ("total_timesteps n_timesteps num_timesteps timesteps", "steps", ""),
    ("env_id", "env", ""),
    ("alg algorithm", "algo", ""),
    ("n_envs num_env nenv nprocs", "num_envs", ""),
    ("n_steps nsteps", "rollout_steps", ""),
    ("timesteps_per_batch", "rollout_steps", ", which is timesteps_per_batch / num_envs"),
    ("n_epochs noptepochs", "epochs", ""),
    ("nminibatches", "minibatches", ""),
    ("batch_size", "minibatches", ", which is num_envs × rollout_steps / batch_size"),
    ("ent_coef", "entropy_weight", ", which is ent_coef × the number of action components"),
    ("vf_coef", "value_weight", ", the weight of the whole mean squared error"),
    ("clip_range cliprange", "clip_ratio", ""),
    ("lr", "learning_rate", ""),
    ("lrschedule lr_schedule", "decay_rate", ", which decays the learning rate linearly"),
    ("lam", "gae_lambda", ""),
    ("kfac_clip", "max_kl", ", which is kfac_clip / 2"),
    ("desired_kl", "target_kl", ""),
    ("stats_decay", "factor_decay", ""),
    ("cg_damping", "damping", ""),
    ("cg_max_steps cg_iters", "cg_iterations", ""),
    ("n_critic_updates vf_iters", "critic_epochs", ""),
    ("vf_stepsize", "critic_learning_rate", ""),
    ("use_rms_prop", "optimizer", ""),
    ("rms_prop_eps", "rmsprop_epsilon", ", which is inside the square root: rms_prop_eps²"),
    ("normalize_advantage", "standardize_advantages", ""),
    ("normalize norm_obs norm_reward", "normalize_returns", ". Observations need no setting"),
    ("policy net_arch activation_fn", "network", ": a built-in name, or module:function"),
    ("policy_kwargs", "network", ", shared_trunk and initial_log_std"),
    ("log_std_init", "initial_log_std", ""),
    ("share_features_extractor", "shared_trunk", ""),
    ("env_wrapper wrapper_class", "wrappers", ""),
    ("n_stack", "frame_stack", ""),
    ("info_keywords monitor_kwargs", "info_keys", ""),
    ("eval_freq", "eval_interval", ", which is EvalCallback's eval_freq × num_envs"),
    ("n_eval_episodes", "eval_episodes", ""),
    ("n_eval_episodes", "episodes", ""),
    ("deterministic deterministic_eval", "eval_greedy", ""),
    ("deterministic", "greedy", ""),
    ("reward_threshold", "stop_at_return", ""),
    ("trained_agent load_path", "init_from", ""),
    ("load_best", "checkpoint", " with the value best"),
    ("save_freq save_interval", "checkpoint_seconds", ", an interval in seconds"),
    ("tensorboard_log", "out", ", which always receives TensorBoard events"),
    ("log_folder log_path log_dir save_path best_model_save_path", "out", ""),
    ("verbose progress_bar", "progress", ""),
    ("num_threads", "cores", ""),
    ("conf_file", "config", ""),
)


def suggest_setting(name: str, known_names: Collection[str], prefix: str = "") -> str:
    """Returns the sentence that follows "There is no setting `name`." in an error message.

    Args:
        known_names: every name that the caller accepts. No other name is suggested.
        prefix: precedes the suggested name, such as "--" for a flag.
    """
    name = normalize_name(name)
    for aliases, equivalent, conversion in _EQUIVALENTS:
        if name in aliases.split() and equivalent in known_names:
            return f"Use {prefix}{equivalent}{conversion}."
    if close_matches := difflib.get_close_matches(name, list(known_names), n=1):
        return f"Did you mean {prefix}{close_matches[0]}?"
    return f"--help lists the {'flags' if prefix else 'settings'}."


def normalize_name(name: str) -> str:
    """Returns `name` in snake case, such as num_envs for `--Num-Envs`."""
    return "_".join(name.lower().replace("-", " ").split())
