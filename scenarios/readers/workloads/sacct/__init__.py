"""What Slurm's `sacct` prints, as text or as JSON."""

from .columns import COMMAND
from .from_json import is_sacct_json, read_sacct_json
from .from_text import read_sacct
from .layout import layout_of

__all__ = ["COMMAND", "is_sacct_json", "layout_of", "read_sacct", "read_sacct_json"]
