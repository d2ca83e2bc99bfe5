import csv
import shutil
import subprocess

import pytest

from peergrid.scenarios.report.page.table import ReportColumn, ReportTable
from peergrid.scenarios.report.paper.latex import as_latex, escaped
from peergrid.scenarios.report.paper.spreadsheet import as_csv

ODD = [
    "=1+1",
    "[a]",
    "*b",
    r"\input{x}",
    "50% & $_#^~",
    "Zoë, Łódź",
    "中ąþ😀",
    "a\n\nb\x00",
    '"<|>`',
]


def test_csv_has_raw_values_units_and_no_formula():
    columns = [
        ReportColumn("@who", "text", ["=1+1", 'a, "b"']),
        ReportColumn("Jobs", "count", [12000, None]),
        ReportColumn("Change", "change", [-7200.5, 0], intervals=[(-9000, 0.25), None]),
        ReportColumn("Used", "share", [0.125, 1]),
    ]
    assert list(csv.reader(as_csv(ReportTable("", "", columns)).splitlines())) == [
        ["'@who", "Jobs", "Change (s)", "Change, low (s)", "Change, high (s)", "Used (fraction)"],
        ["'=1+1", "12000", "-7200.5", "-9000", "0.25", "0.125"],
        ['a, "b"', "", "0.0", "", "", "1.0"],
    ]


@pytest.mark.parametrize(
    ("words", "latex"),
    [
        ("a_b & 5%", r"a\_b \& 5\%"),
        (r"\x{y}", r"\textbackslash{}x\{y\}"),
        ("[1]", "{[}1{]}"),
        ("a--b", "a-{}-b"),
        ("Zoe\u0308", r"Zo\"{e}"),
        ("中", r"\ifdefined\Umathchar 中\else{[U+4E2D]}\fi{}"),
    ],
)
def test_latex_takes_names_as_text(words, latex):
    assert escaped(words) == latex


def test_a_long_table_loses_no_row():
    latex = as_latex(ReportTable("T", "", [ReportColumn("n", "count", range(-1, 99))]), "t")
    assert latex.count(r"\begin{table}") == 3
    assert "\n$-$1 \\\\" in latex and all(f"\n{n} \\\\" in latex for n in range(99))


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("preamble", ["", r"\usepackage{graphicx}"])
def test_latex_compiles(tmp_path, write, preamble):
    names = [*ODD, *map(chr, range(32, 0x250))]
    columns = [ReportColumn(name, "text", names) for name in ODD]
    write(as_latex(ReportTable(ODD[4], " ".join(ODD), columns), "t"), "t.tex")
    write(
        rf"\documentclass{{article}}{preamble}\begin{{document}}\input{{t}}\end{{document}}",
        "a.tex",
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "a.tex"]
    ran = subprocess.run(command, cwd=tmp_path, capture_output=True, check=False)
    assert ran.returncode == 0, ran.stdout[-1500:]
