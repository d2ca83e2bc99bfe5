"""Peers that run no jobs. They hold only offers and views, so their death loses nothing."""
