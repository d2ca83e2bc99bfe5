"""Writes every figure and table of a report as files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from peergrid.scenarios.display import short
from peergrid.scenarios.errors import some
from peergrid.scenarios.report.page.writing import ReportContent
from .about import about_paper
from .drawing import render
from .labels import one_line
from .latex import as_latex
from .names import file_stems
from .placing import place
from .spreadsheet import as_csv

# At most this many views of one figure are written.
MOST_VIEWS = 25


def write_paper(
    content: ReportContent, summaries: Sequence[Mapping[str, Any]], folder: Path
) -> list[str]:
    """Write the files into the folder, and return notices for the user.

    `summaries` are those of the runs that the report is about.
    """
    figures = content.paper_figures
    notices = [
        f"{figure.title} has {len(figure.views):,} views: the first {MOST_VIEWS} are written"
        for figure in figures
        if len(figure.views) > MOST_VIEWS
    ]
    views = [(figure, view) for figure in figures for view in figure.views[:MOST_VIEWS]]
    titles = [f"{one.title}: {view.name}" if view.name else one.title for one, view in views]
    stems = file_stems([f"figure {title}" for title in titles])
    files: dict[str, bytes] = {}
    with_boxes = []
    for stem, title, (_, view) in zip(stems, titles, views, strict=True):
        drawing = render(view.spec, short(one_line(title), 140), one_line(view.note))
        files |= {f"{stem}.{format_}": data for format_, data in drawing.by_format.items()}
        if drawing.lacks_glyphs:
            with_boxes.append(f"{stem}.pdf")
    if with_boxes:
        notices.append(f"the font lacks some letters of {some(with_boxes)}: use the SVG files")
    stems = file_stems([f"table {table.title}" for table in content.tables])
    for stem, table in zip(stems, content.tables, strict=True):
        files[f"{stem}.csv"] = as_csv(table).encode()
        files[f"{stem}.tex"] = as_latex(table, stem.removeprefix("table-")).encode()
    if left := place(files, about_paper(content, summaries, notices), folder):
        notices.append(f"{folder} still has files of an earlier export: {some(left)}")
    return notices
