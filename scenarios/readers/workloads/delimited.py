"""Job tables as delimited text with a header row, as people and spreadsheets save it."""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.readers.files import read_text
from .headings import CLASSIC, find_columns, is_classic, missing, require_columns
from .log import Log, Reading
from .sheet import Sheet, heading_key
from .table import job_table_log

DELIMITERS = ",;\t|"
HEADER_WITHIN = 50  # rows
_TOTAL = re.compile(r"(?i)(grand |sub)?totals?:?")


def read_delimited(path: Path, reading: Reading) -> Log:
    text = read_text(path)
    text = text if text.strip() else ",".join(CLASSIC)
    delimiter, above, header = _find_header(text, reading)
    found = require_columns(path, header, reading)
    has_names_first = any(found[c].index == 0 for c in ("user", "vo", "group") if c in found)
    lines, rows, totals = [], [], 0
    longer, has_empty_end = None, False
    for line, row in _rows(path, text, delimiter, above, header):
        if _TOTAL.fullmatch(row[0]) and not has_names_first:
            totals += 1
        else:
            _check_cells(path, line, row, delimiter, len(header))
            longer = longer or (line if len(row) > len(header) and row[len(header) - 1] else None)
            has_empty_end |= len(row) == len(header) and not row[-1]
            lines.append(line)
            rows.append(row + [""] * (len(header) - len(row)))
    # Where the last cell may be empty, a row with a cell too many need not spill past the headings.
    if longer and has_empty_end:
        raise InputError(
            f"{path}, line {longer}: has more cells than the other rows: remove a {delimiter!r} "
            f"from its end, or put quotes around a cell that contains one"
        )
    log = job_table_log(Sheet.of_rows(path, header, rows, lines), reading, delimiter)
    log.skipped["total_row"] = totals
    return log


def _rows(
    path: Path, text: str, delimiter: str, above: int, header: list[str]
) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
    keys, line = list(map(heading_key, header)), above + 1
    longest = max(header, key=len)
    place, mark = header.index(longest), longest[-1:].lower()
    try:
        for row in islice(reader, above + 1, None):
            row, line = [cell.strip() for cell in row], reader.line_num
            is_remark = not any(row) or (row[0].startswith(("#", "```")) and not any(row[1:]))
            # The header comes again in files that were joined.
            may_be_header = len(row) == len(keys) and row[place][-1:].lower() == mark
            if not (is_remark or (may_be_header and list(map(heading_key, row)) == keys)):
                yield line, row
    except csv.Error:
        cause = f"a cell is over the limit of {csv.field_size_limit():,} characters"
        if reader.line_num > line + 1:
            cause = "a quote is not closed, and takes in the rows after it"
        raise InputError(f"{path}, line {line + 1}: {cause}") from None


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


def _find_header(text: str, reading: Reading) -> tuple[str, int, list[str]]:
    """The delimiter, the number of rows above the header, and the header or the nearest to one."""
    candidates = [((0, 0, 0), ",", 0, [""])]
    for delimiter in DELIMITERS:
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        with suppress(csv.Error):  # under the wrong delimiter, a whole line is one long cell
            for above, row in enumerate(islice(reader, HEADER_WITHIN)):
                header = [cell.strip().lstrip("\ufeff") for cell in row]
                lacking = missing(found := find_columns(header, reading))
                if is_classic(header) or (not lacking and len(header) > 1):
                    return delimiter, above, header
                candidates.append(((len(found), len(header), -above), delimiter, above, header))
    return max(candidates)[1:]
