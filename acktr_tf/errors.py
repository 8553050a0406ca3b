"""The errors that the command line reports in a line or two, without a traceback."""


class AcktrError(Exception):
    """A failure whose message names the cause and the fix."""


class UsageError(AcktrError, ValueError):
    """An invalid name, value, file or directory."""


class TrainingError(AcktrError, RuntimeError):
    """A run cannot continue. Its last checkpoint is still valid."""


def needs_traceback(error: Exception) -> bool:
    """Returns whether `error` came from an environment, as `attribute_errors` notes on it."""
    return not isinstance(error, AcktrError) and hasattr(error, "__notes__")
