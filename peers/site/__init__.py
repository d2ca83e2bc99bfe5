"""The site peer and its parts."""
