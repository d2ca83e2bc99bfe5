"""The JavaScript of Vega and Vega-Lite, which each page carries so that it works offline.

Bundling it takes two seconds, which is longer than a small run. So hatch_build.py bundles it once,
and only a checkout that was never built has to do so for a report.
"""

from functools import cache
from pathlib import Path

VEGA_LITE = "6.4"
BUILT = Path(__file__).with_name(f"vega-lite-{VEGA_LITE}.js")
_CREDIT = (
    "/* Vega, Vega-Lite and Vega-Embed: copyright University of Washington Interactive Data Lab,"
    " BSD 3-Clause licence. D3: copyright Mike Bostock, ISC licence. */\n"
)


@cache
def javascript() -> str:
    if BUILT.is_file():
        return BUILT.read_text(encoding="utf-8")
    import vl_convert

    return _CREDIT + vl_convert.javascript_bundle(vl_version=VEGA_LITE)  # type: ignore[call-arg]
