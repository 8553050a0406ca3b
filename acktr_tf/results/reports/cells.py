"""Formats numbers as table cells. None is an empty cell."""

Cell = str | None


def format_score(value: float | None) -> Cell:
    """Formats `value` with at least two significant digits."""
    if value is None:
        return None
    if abs(value) >= 1e12 or 0 < abs(value) < 0.1:
        return f"{value:.3g}"
    return f"{value:,.{1 if abs(value) >= 100 else 2}f}"


def format_count(value: float | None) -> Cell:
    """Formats `value` as an integer with thousands separators."""
    return None if value is None else f"{value:,.0f}"


def format_percent(value: float | None) -> Cell:
    """Formats the fraction `value` as a percentage."""
    return None if value is None else f"{value:,.0%}"


def format_ratio(value: float | None) -> Cell:
    """Formats `value` as a multiple, such as 1.50x."""
    return None if value is None else f"{value:.2f}x"
