"""Whether a policy for one environment's spaces fits those of another."""

from acktr_tf.envs.spaces import ArraySpec, Spaces
from acktr_tf.errors import UsageError


def check_same_spaces(expected: Spaces, expected_name: str, actual: Spaces, name: str) -> None:
    """Raises a UsageError that names the first difference which a policy depends on."""
    names = [[spec.name for spec in spaces.observations] for spaces in (expected, actual)]
    differences: list[tuple[object, ...]] = [("the observation's components", *names)]
    pairs = zip(expected.observations, actual.observations, strict=False)
    for specs in [*pairs, (expected.action, actual.action)]:
        is_action = specs[0] is expected.action
        first, second = (_describe_spec(spec, is_action) for spec in specs)
        differences += [(f"the {k} of {specs[0].name!r}", first[k], second.get(k)) for k in first]
    for subject, expected_value, value in differences:
        if expected_value != value:
            raise UsageError(
                f"{name} does not have the observation and action spaces of {expected_name}. They "
                f"differ in {subject}: expected {expected_value}, got {value}. Check wrappers, "
                "frame_stack and env_kwargs."
            )


def _describe_spec(spec: ArraySpec, is_action: bool) -> dict[str, object]:
    description: dict[str, object] = {
        "shape": tuple(spec.shape),
        "kind": spec.kind,
        "dtype": spec.dtype,
    }
    # An observed box is standardised, so its bounds are not part of the policy.
    has_bounds = is_action or spec.kind != "box"
    return description | ({"bounds": (spec.low, spec.high)} if has_bounds else {})
