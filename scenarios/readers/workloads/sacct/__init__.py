"""Reads what Slurm's `sacct` prints, as text or as JSON.

`layout` recognizes the text. `from_text` and `from_json` each make a `Sheet` under sacct's own
column names. `jobs` makes the log from that sheet, with the help of `resources`.
"""

from .columns import COMMAND
from .from_json import is_sacct_json, read_sacct_json
from .from_text import read_sacct
from .layout import layout_of

__all__ = ["COMMAND", "is_sacct_json", "layout_of", "read_sacct", "read_sacct_json"]
