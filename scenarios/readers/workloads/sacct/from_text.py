"""sacct's text, with its header or with the fixed columns that XDMoD asks for."""

from collections.abc import Iterator
from operator import itemgetter
from pathlib import Path

from peergrid.scenarios.errors import InputError, some, unknown
from peergrid.scenarios.readers.files import numbered_lines
from peergrid.scenarios.readers.workloads.log import Log, Reading
from peergrid.scenarios.readers.workloads.runs import Remarks
from peergrid.scenarios.readers.workloads.sheet import Sheet
from .columns import COMMAND, ESSENTIAL, NAMES, USED, key, missing_from
from .jobs import sacct_log
from .layout import TextLayout, pieces_of
from .padded import padded_rows
from .rows import Splitter
from .steps import Steps


def read_sacct(path: Path, reading: Reading, layout: TextLayout) -> Log:
    header, split = layout.header, reading.split and key(reading.split)
    if missing := missing_from(header):
        raise InputError(f"{path}: this sacct output has no {missing}. Run: {COMMAND}")
    if split and split not in header:
        raise InputError(f"{path}: split: {unknown('column', split, header)}")
    remarks = Remarks(path)
    used = {name: header.index(name) for name in (*USED, split) if name and name in header}
    steps, pick = Steps(used), itemgetter(*used.values())
    lines, rows = [], []
    for line, whole in _rows(path, layout, remarks):
        if steps.is_step(whole):
            remarks.skipped["job_step"] += 1
            continue
        if None in (row := pick(whole)):
            unclear = [name for name, cell in zip(used, row, strict=True) if cell is None]
            if set(unclear) & {*ESSENTIAL, split}:
                raise InputError(
                    f"{path}, line {line}: a {layout.delimiter!r} inside a field leaves it unclear "
                    f"which is {some(unclear)}. Leave out columns of free text: {COMMAND}"
                )
            remarks.repaired["unclear_label"] += 1
        lines.append(line)
        rows.append(row)
    if remarks.skipped["job_step"] and not rows:
        remarks.notices.append(f"{path.name}: every JobID has a '.', so every row is a job step")
    sheet = Sheet.of_rows(path, list(used), rows, lines).stripped()
    for name in NAMES if layout.is_padded else ():
        is_cut = sheet.optional(name).str.ends_with("+")
        remarks.about(is_cut, f"the {name} is cut off, so several may count as one")
    return sacct_log(sheet, reading, remarks)


def _rows(
    path: Path, layout: TextLayout, remarks: Remarks
) -> Iterator[tuple[int, list[str | None]]]:
    if layout.is_padded:
        yield from padded_rows(path, numbered_lines(path), layout)
    else:
        splitter = Splitter(path, layout.header, layout.delimiter)
        yield from splitter.rows(pieces_of(numbered_lines(path), layout))
        remarks.repaired["line_break"] = splitter.continued_lines
