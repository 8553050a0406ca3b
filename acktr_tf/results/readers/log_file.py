"""Reads numeric columns from one log file: a CSV table, or one JSON object per line."""

import array
import codecs
import csv
import dataclasses
import functools
import itertools
import json
import math
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from acktr_tf.errors import UsageError

MAX_BYTES = 500_000_000  # About 20 million episodes.
_MAX_LINES_ABOVE_HEADER = 50
_ROWS_FOR_DECIMAL_MARK = 1000
_THOUSANDS = re.compile(r"\s*-?[1-9]\d{0,2}(,\d{3})+(\.\d*)?\s*")
_METADATA = re.compile(r'#\s*\{|\bt_start"*\s*:')
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")
# Any other optional column is named after a key of `info`, whose case matters.
_STANDARD_NAMES = {"issuccess": "is_success", "successrate": "success_rate", "greedy": "greedy"}
_TEXT_VALUES = {"true": 1.0, "false": 0.0, "": math.nan, "none": math.nan}

# A line number, and the line's cells in the order of `LogSchema.names`, then any extra ones.
_Row = tuple[int, Sequence[str]]


class CorruptLineError(UsageError):
    """A line of a log that cannot be parsed."""

    def __init__(self, path: Path, line: int, problem: str) -> None:
        super().__init__(f"{path}, line {line}: {problem}. Correct or delete that line.")


class NoHeaderError(UsageError):
    """A file without the required columns."""


@dataclasses.dataclass(frozen=True, kw_only=True)
class LogSchema:
    """The columns of one type of log.

    Attributes:
        names: for each quantity, the column names that loggers use, in order of preference.
        min_column_count: how many of the quantities a header must name.
        monotonic_column: the quantity that decreases only where training was resumed.
        allows_gaps: whether a cell may be empty or NaN.
        header_example: describes the required columns in an error message.
        extra_columns: a pattern for the names of optional columns, whose cells may hold anything.
    """

    names: Mapping[str, Sequence[str]]
    min_column_count: int
    monotonic_column: str
    allows_gaps: bool
    header_example: str
    extra_columns: str

    def find_columns(self, header: Iterable[str]) -> list[int] | None:
        """Returns each quantity's index in `header` (-1 if absent), or None if too few occur."""
        index_by_name = {_normalize_name(name): i for i, name in reversed(list(enumerate(header)))}
        indices = [
            next((index_by_name[n] for n in map(_normalize_name, names) if n in index_by_name), -1)
            for names in self.names.values()
        ]
        return indices if len(indices) - indices.count(-1) >= self.min_column_count else None

    def find_extra_columns(self, header: Sequence[str], used: Sequence[int]) -> dict[str, int]:
        """Returns the index of each optional column in `header`, except the `used` indices."""
        names = (_STANDARD_NAMES.get(_normalize_name(name), name.strip()) for name in header)
        return {
            name: index
            for index, name in enumerate(names)
            if index not in used and re.fullmatch(self.extra_columns, name, re.IGNORECASE)
        }


@dataclasses.dataclass(frozen=True)
class LogFile:
    """A parsed log.

    Attributes:
        metadata: the lines with a monitor's `t_start` and `env_id`, by line number.
        columns: the values of each quantity, NaN where the file lacks them.
        extra_columns: those of each optional column, NaN where a cell is not a number or a boolean.
        line_numbers: the line of each row.
    """

    path: Path
    metadata: dict[int, str]
    columns: dict[str, np.ndarray]
    extra_columns: dict[str, np.ndarray]
    line_numbers: np.ndarray
    notes: list[str]

    def describe_resume(self, row_index: int) -> str:
        """Returns the note for a log whose first resumed row is `row_index`."""
        return (
            f"{self.path.name} restarts at line {self.line_numbers[row_index]}, and was read as "
            "one resumed run. If a different run was appended there, move it to its own file."
        )


@dataclasses.dataclass(frozen=True)
class _Section:
    """The rows below one header. `split_rows` takes lines and the number of the first."""

    header_line: int
    split_rows: Callable[[Iterable[str], int], Iterator[_Row]]
    extra_names: list[str]
    column_count: int = 0
    separator: str = ""


def read_log_file(path: Path, schema: LogSchema) -> LogFile:
    """Reads the columns of `schema` from `path`, whose header may be repeated further down.

    A truncated last line is skipped. Any other invalid line raises `CorruptLineError`.
    """
    lines = _read_lines(path)
    metadata = {
        n: line for n, line in enumerate(lines, 1) if "{" in line and _METADATA.search(line)
    }
    for number in metadata:
        lines[number - 1] = ""
    find_sections = _find_json_sections if path.suffix.lower() == ".json" else _find_csv_sections
    sections = find_sections(path, lines, schema)
    # A log that is being written may end inside its header.
    complete_lines = lines[:-1] if 1 in metadata or lines[0].startswith(("#", "{")) else lines
    if not sections and any(map(str.strip, complete_lines)):
        raise NoHeaderError(f"{path} has no header that names {schema.header_example}.")

    # The columns of `table` are the line number, the quantities, and every section's extra ones.
    extra_names = list({name: None for section in sections for name in section.extra_names})
    width = 1 + len(schema.names)
    table, notes = np.empty((0, width + len(extra_names))), []

    def parse_rows(rows: Iterable[_Row]) -> np.ndarray:
        indices = [*range(width), *(width + extra_names.index(n) for n in section.extra_names)]
        values = _parse_rows(path, schema, to_number, rows).reshape(-1, len(indices))
        block = np.full((len(values), table.shape[1]), np.nan)
        block[:, indices] = values
        return block

    for section, following in itertools.zip_longest(sections, sections[1:]):
        stop = following.header_line - 1 if following else -1
        rows = section.split_rows(lines[section.header_line : stop], section.header_line + 1)
        first_rows = list(itertools.islice(rows, _ROWS_FOR_DECIMAL_MARK))
        cells = [cell for _, row in first_rows for cell in row[: width - 1]]
        to_number = _select_number_parser(cells, section.separator)
        table = np.vstack([table, parse_rows(itertools.chain(first_rows, rows))])
    if sections and len(lines) > section.header_line and lines[-1].strip(",; \t"):
        last_row = _parse_unterminated_line(lines, section, parse_rows)
        column = 1 + list(schema.names).index(schema.monotonic_column)
        # Truncation inside the last number leaves a valid value that is too small.
        if last_row is None or (last_row[:, column] < table[-1:, column]).any():
            notes.append(f"The last line of {path.name} is truncated, and was skipped.")
        else:
            table = np.vstack([table, last_row])
    columns = dict(zip(schema.names, table[:, 1:width].T, strict=True))
    extra_columns = dict(zip(extra_names, table[:, width:].T, strict=True))
    for name, values in extra_columns.items():
        if (is_invalid := np.isinf(values)).sum() >= np.isfinite(values).sum():
            values[:] = np.nan  # A column of text.
        elif is_invalid.any():
            notes.append(
                f"The cells of {name} in {path.name} that are not plain numbers were skipped, the "
                f"first in line {table[is_invalid.argmax(), 0]:.0f}."
            )
        values[is_invalid] = np.nan
    return LogFile(path, metadata, columns, extra_columns, table[:, 0].astype(int), notes)


@functools.lru_cache(1024)
def _normalize_name(name: str) -> str:
    return re.sub(r'[\s_/"\ufeff]', "", name).lower()


def _read_lines(path: Path) -> list[str]:
    """Returns the lines. The last one is the text after the last newline, so usually empty."""
    with path.open("rb") as file:
        prefix = file.read(256)
    if prefix.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise UsageError(f"{path} is encoded in UTF-16. Save it in UTF-8.")
    # A crash can leave null bytes at the end of a text file.
    if _CONTROL_BYTE.search(prefix.rstrip(b"\0")):
        raise UsageError(
            f"{path} is a binary file, and its format is not supported. Pass a monitor or progress "
            "file in CSV or JSON Lines: extract it from an archive, or export a spreadsheet as CSV."
        )
    if (size := path.stat().st_size) > MAX_BYTES:
        raise UsageError(
            f"{path} has {size / 1e6:,.0f} MB, and the limit for one log file is "
            f"{MAX_BYTES / 1e6:,.0f} MB. Split it, repeating its header in each part."
        )
    return path.read_text(encoding="utf-8-sig", errors="replace").split("\n")


def _find_csv_sections(path: Path, lines: list[str], schema: LogSchema) -> list[_Section]:
    sections: list[_Section] = []
    for number, line in enumerate(lines, start=1):
        if number > _MAX_LINES_ABOVE_HEADER and not sections:
            break
        if line[:1] in "-0123456789":  # A data row or a blank line.
            continue
        for separator in filter(line.__contains__, ",;\t"):
            try:
                header = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
            except csv.Error:
                continue
            if indices := schema.find_columns(header):
                extras = schema.find_extra_columns(header, indices)
                split = functools.partial(
                    _split_csv_rows, path, separator, len(header), indices, extras.values()
                )
                sections.append(_Section(number, split, list(extras), len(header), separator))
                break
    return sections


def _split_csv_rows(
    path: Path,
    separator: str,
    width: int,
    indices: list[int],
    extra_indices: Iterable[int],
    lines: Iterable[str],
    first: int,
) -> Iterator[_Row]:
    select_cells, min_width = operator.itemgetter(*indices, *extra_indices), max(indices) + 1
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    number = first
    try:
        for cells in reader:
            if "".join(cells).strip():
                if len(cells) != width and (len(cells) < min_width or any(cells[width:])):
                    problem = f"it has {len(cells)} cells, and the header has {width}"
                    raise CorruptLineError(path, number, problem)
                # Index -1 selects an empty cell.
                yield number, select_cells(cells + [""] * (width + 1 - len(cells)))
            number = first + reader.line_num
    except csv.Error as error:
        raise CorruptLineError(path, number, f"it is not CSV ({error})") from None


def _find_json_sections(path: Path, lines: list[str], schema: LogSchema) -> list[_Section]:
    if (lines[0].strip() == "{" and len(lines) > 1) or lines[0].startswith("["):
        raise UsageError(
            f"{path} is one JSON document, and a log has one JSON object per line. "
            "Pass a run directory, or a monitor or progress file."
        )
    # A logger adds keys during training, so the first row may lack some.
    records = list(_parse_json_lines(path, lines[:-1][:_MAX_LINES_ABOVE_HEADER], 1))
    if len(lines) <= _MAX_LINES_ABOVE_HEADER and lines[-1].rstrip().endswith("}"):
        records += _parse_json_lines(path, lines[-1:], len(lines))
    header = list({key: None for _, record in records for key in record})
    if not (indices := schema.find_columns(header)):
        return []
    extras = schema.find_extra_columns(header, indices)
    keys = [header[index] if index >= 0 else None for index in [*indices, *extras.values()]]

    def split_rows(lines: Iterable[str], first: int) -> Iterator[_Row]:
        for number, record in _parse_json_lines(path, lines, first):
            yield number, ["" if (cell := record.get(key)) is None else str(cell) for key in keys]

    return [_Section(0, split_rows, list(extras))]


def _parse_json_lines(path: Path, lines: Iterable[str], first: int) -> Iterator[tuple[int, dict]]:
    for number, line in enumerate(lines, start=first):
        if not line.strip():
            continue
        try:
            record = json.loads(line)
        except ValueError, RecursionError:
            record = None
        if not isinstance(record, dict):
            raise CorruptLineError(path, number, "it is not one JSON object")
        yield number, record


def _select_number_parser(cells: list[str], separator: str) -> Callable[[str], float]:
    """Returns a parser of decimal commas if `cells` unambiguously use them, else `float`."""
    with_comma = [cell for cell in cells if "," in cell]
    if not with_comma or len(with_comma) <= sum("." in cell for cell in cells):
        return float
    if separator != ";" and all(map(_THOUSANDS.fullmatch, with_comma)):
        return float
    # With decimal commas a point separates thousands, so 1.000 must be rejected, not read as 1.
    return lambda cell: float(cell.replace(".", "?").replace(",", "."))


def _parse_rows(
    path: Path, schema: LogSchema, to_number: Callable[[str], float], rows: Iterable[_Row]
) -> np.ndarray:
    """Returns each row's line number and then its values, all in one flat array.

    Text in an extra column gives infinity.
    """
    numbers, allows_gaps, count = array.array("d"), schema.allows_gaps, len(schema.names)
    for line, cells in rows:
        numbers.append(line)
        for cell in cells[:count]:
            try:
                value = to_number(cell or "nan")
            except ValueError:
                value = math.inf if cell.strip() else math.nan
            if not (math.isfinite(value) or (allows_gaps and math.isnan(value))):
                quantity = list(schema.names)[cells.index(cell)]
                problem = f"{quantity} is {cell[:40]!r}, not a plain number such as -1234.5"
                raise CorruptLineError(path, line, problem)
            numbers.append(value)
        for cell in cells[count:]:
            try:
                numbers.append(to_number(cell or "nan"))
            except ValueError:
                numbers.append(_TEXT_VALUES.get(cell.strip().lower(), math.inf))
    return np.frombuffer(numbers)


def _parse_unterminated_line(
    lines: list[str], section: _Section, parse_rows: Callable[[Iterable[_Row]], np.ndarray]
) -> np.ndarray | None:
    """Returns the last line's row, or None if it is incomplete. Spreadsheets omit its newline."""
    if lines[-1].count(section.separator) < section.column_count - 1:
        return None
    try:
        return parse_rows(section.split_rows(lines[-1:], len(lines)))
    except CorruptLineError:
        return None
