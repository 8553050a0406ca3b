"""A CSV log that gains columns, and that is restored to the rows that a checkpoint counts."""

import codecs
import csv
import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from acktr_tf.errors import UsageError
from acktr_tf.runs.files import atomic_write, find_backup_path

# A power failure can leave NUL bytes at the end of a file.
_NUMERIC_ROWS = re.compile(rb"[-+.,\deinfa\n\0]*")


class CsvLog:
    """Appends rows of numbers to `path`. The arguments are those of `restore_csv`."""

    def __init__(
        self, path: Path, comment: str, columns: Sequence[str], byte_count: int, row_count: int
    ) -> None:
        restore_csv(path, comment, columns, byte_count, row_count)
        self.path, self.columns, self._header_index = path, list(columns), int(bool(comment))
        self._file = path.open("ab")

    def write_rows(self, rows: Sequence[Mapping[str, object]]) -> None:
        """Writes None and missing keys as empty cells. A new key adds a column."""
        names = dict.fromkeys(name for row in rows for name in row)
        if added := [name for name in names if name not in self.columns]:
            self._add_columns(added)
        cells = ([row.get(name) for name in self.columns] for row in rows)
        lines = (",".join("" if x is None else str(x) for x in line) + "\n" for line in cells)
        self._file.write("".join(lines).encode())
        self._file.flush()

    def sync(self) -> None:
        os.fsync(self._file.fileno())

    def close(self) -> None:
        self._file.close()

    def _add_columns(self, names: list[str]) -> None:
        self.columns += names
        lines, start = self.path.read_bytes().splitlines(), self._header_index
        rows = [line + b"," * len(names) for line in lines[start + 1 :]]
        with atomic_write(self.path.resolve()) as file:
            file.write(b"\n".join([*lines[:start], ",".join(self.columns).encode(), *rows, b""]))
        self._file.close()
        self._file = self.path.open("ab")


def validate_column_name(name: object) -> None:
    """Rejects a name that CSV would have to quote, or that a spreadsheet would evaluate."""
    if not (isinstance(name, str) and re.fullmatch(r"\w[\w./-]*", name)):
        raise UsageError(
            f"A metric's name must be letters, digits and _ . / -, not {name!r}, and must start "
            "with a letter or digit."
        )


def restore_csv(
    path: Path, comment: str, columns: Sequence[str], byte_count: int, row_count: int
) -> None:
    """Leaves `path` with a header and its first `row_count` rows, written as `byte_count` bytes.

    A file that another program has saved since is backed up and rewritten in the original format.

    Args:
        comment: the line before the header, if the log has one, for a file that lacks it.
    """
    header = ",".join(columns) + "\n"
    data = path.read_bytes() if path.exists() else b""
    if (
        data.startswith(comment[:2].encode() or header.encode())
        and header.encode() in data[:byte_count]
        and data[:byte_count].count(b"\n") == bool(comment) + 1 + row_count
        and data[byte_count - 1 : byte_count] == b"\n"
        and _NUMERIC_ROWS.fullmatch(data, byte_count)
    ):
        os.truncate(path, byte_count)
        return
    is_utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    text = data.decode("utf-16" if is_utf16 else "utf-8-sig", errors="replace")
    if start_time := re.search(r"t_start\W+(\d+(\.\d+)?)", text):
        comment = re.sub(r"[\d.]+", start_time[1], comment, count=1)
    content = (comment + header + "".join(_parse_rows(text, columns)[:row_count])).encode()
    if data and data != content:
        backup = shutil.copyfile(path, find_backup_path(path))
        print(f"{path} differs from what training wrote. It is kept as {backup}.", file=sys.stderr)
    with atomic_write(path.resolve()) as file:
        file.write(content)


def _parse_rows(text: str, columns: Sequence[str]) -> list[str]:
    """Returns the rows as comma-separated lines, whatever the delimiter and decimal mark."""
    lines = [line for line in text.splitlines() if re.match(r"[^#\w]*\w(?!ep=)", line)]
    delimiter = max(",;\t| ", key=lines[0].count) if lines else ","
    return [
        ",".join((row.get(name) or "").strip().replace(",", ".") for name in columns) + "\n"
        for row in csv.DictReader(lines, delimiter=delimiter, skipinitialspace=delimiter != " ")
    ]
