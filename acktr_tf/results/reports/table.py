"""A table of formatted cells, and its rendering as text and Markdown."""

import dataclasses
import re
import textwrap
from collections.abc import Mapping, Sequence

from tabulate import tabulate

from acktr_tf.results.reports.cells import Cell

_NUMERIC = re.compile(r"[-+\d.,e%x]*( (to|of) [-+\d.,e]+)?")

Row = dict[str, Cell]
Rows = Sequence[Mapping[str, Cell]]


@dataclasses.dataclass(frozen=True)
class Table:
    """Rows that map column names to cells. A column without any cell is omitted.

    Attributes:
        is_collapsed: whether an HTML page shows only the title until it is clicked.
    """

    title: str
    rows: Rows
    caption: str = ""
    is_collapsed: bool = False

    def to_grid(self) -> tuple[list[str], list[list[str]], list[str]]:
        """Returns the column names, the rows, and each column's alignment: "left" or "right"."""
        names = dict.fromkeys(name for row in self.rows for name in row)
        headers = [name for name in names if any(row.get(name) for row in self.rows)]
        rows = [[row.get(name) or "-" for name in headers] for row in self.rows]
        is_numeric = (all(map(_NUMERIC.fullmatch, column)) for column in zip(*rows, strict=True))
        return headers, rows, ["right" if numeric else "left" for numeric in is_numeric]

    def render_text(self) -> str:
        """Returns the title, the table and the caption for a terminal."""
        title, caption = map(replace_control_characters, (self.title, self.caption))
        return "\n".join([title, "", format_rows(self.rows), *textwrap.wrap(caption, 100)])

    def render_markdown(self) -> str:
        """Returns a second-level heading, the table and the caption."""
        title, caption = map(escape_markdown, (self.title, self.caption))
        return f"## {title}\n\n{format_rows(self.rows, 'pipe')}\n\n{caption}".rstrip()


def format_rows(rows: Rows, style: str = "simple", *, header: bool = True) -> str:
    """Returns `rows` in aligned columns, with numbers on the right and all text escaped.

    Args:
        rows: mappings of column names to cells.
        style: "simple" for text with a rule, "plain" for text without, or "pipe" for Markdown.
        header: whether the first line holds the column names.
    """
    escape = escape_markdown if style == "pipe" else replace_control_characters
    names, cells, alignments = Table("", rows).to_grid()
    headers, *escaped = ([escape(text) for text in row] for row in [names * header, *cells])
    return tabulate(escaped, headers, style, disable_numparse=True, colalign=alignments)


def replace_control_characters(text: str) -> str:
    """Replaces the unprintable characters of `text`, such as terminal escapes, with "?"."""
    return text if text.isprintable() else "".join(c if c.isprintable() else "?" for c in text)


def escape_markdown(text: str) -> str:
    """Returns Markdown that displays `text` literally."""
    return re.sub(r"([\\`*|<>\[\]&$~]|\b_|_\b)", r"\\\1", replace_control_characters(text))
