"""A report's figures as objects for Python callers, which display in a notebook and can be changed.

figures.py has the mapping that a result gives as `figures`, and figure.py has each of its figures.
"""
