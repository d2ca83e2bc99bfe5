"""Job tables as delimited text with a header row, as people and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.read.files import read_text
from .log import Log, Reading
from .sheet import Sheet, heading_key
from .table import REQUIRED, job_table_log, require_columns

DELIMITERS = ",;\t|"
HEADER_WITHIN = 50  # rows
_TOTAL = re.compile(r"(?i)(grand |sub)?totals?:?")


def read_delimited(path: Path, reading: Reading) -> Log:
    text = read_text(path)
    text = text if text.strip() else ",".join(REQUIRED)
    try:
        delimiter, above, header = _find_header(text)
        require_columns(path, header)
        lines, rows, totals = [], [], 0
        for line, row in _rows(text, delimiter, above, header):
            if _TOTAL.fullmatch(row[0]) and header[0] not in ("user", "vo", "group"):
                totals += 1
            else:
                _check_cells(path, line, row, delimiter, len(header))
                lines.append(line)
                rows.append(row + [""] * (len(header) - len(row)))
    except csv.Error as error:
        raise InputError(f"{path}: not a readable table ({error}): check its quotes") from None
    log = job_table_log(Sheet.of_rows(path, header, rows, lines), reading, delimiter)
    log.skipped["total_row"] = totals
    return log


def _rows(
    text: str, delimiter: str, above: int, header: list[str]
) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    for row in islice(reader, above + 1, None):
        row = [cell.strip() for cell in row]
        is_remark = not any(row) or (row[0].startswith(("#", "```")) and not any(row[1:]))
        # The header comes again in files that were joined.
        is_header = "submit" in map(str.lower, row) and list(map(heading_key, row)) == header
        if not (is_remark or is_header):
            yield reader.line_num, row


def _check_cells(path: Path, line: int, row: list[str], delimiter: str, width: int) -> None:
    if any(row[width:]):
        raise InputError(
            f"{path}, line {line}: has {len(row)} cells under {width} headings: "
            f"put quotes around a cell that contains {delimiter!r}"
        )
    if any("\n" in cell and cell.count(delimiter) >= width for cell in row):
        raise InputError(
            f"{path}, above line {line}: a quote is not closed, and takes in the rows after it"
        )


def _find_header(text: str) -> tuple[str, int, list[str]]:
    """The delimiter, the number of rows above the header, and the header or the nearest to one."""
    candidates = []
    for delimiter in DELIMITERS:
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        for above, row in enumerate(islice(reader, HEADER_WITHIN)):
            header = [heading_key(cell) for cell in row]
            found = sum(name in header for name in REQUIRED)
            if found == len(REQUIRED):
                return delimiter, above, header
            candidates.append((found, len(header), -above, header))
    return "", 0, max(candidates)[3]
