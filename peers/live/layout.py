"""These have moved to `requests.py`."""

from .requests import *  # noqa: F403
