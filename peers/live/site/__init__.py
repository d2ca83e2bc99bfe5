"""One live peer: its host, its journal and its backend. Nothing here needs Ray."""
