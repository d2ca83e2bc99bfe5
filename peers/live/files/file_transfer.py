"""These have moved to `requests.py`."""

from peergrid.peers.live.requests import *  # noqa: F403
