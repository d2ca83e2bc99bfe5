"""A report's figures and tables as files for a paper: SVG, PDF, CSV and LaTeX.

Begin at writing.py. drawing.py draws the page's Vega-Lite specifications with vl-convert. latex.py
and spreadsheet.py write the tables, and placing.py puts the files in the user's folder.
"""
