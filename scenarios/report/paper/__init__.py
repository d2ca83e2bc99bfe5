"""A report's figures and tables as files for a paper: SVG, PDF, CSV and LaTeX.

Begin at writing.py. drawing.py redraws the page's plotly figures with matplotlib, which only this
package loads. latex.py and spreadsheet.py write the tables, and placing.py puts the files in the
user's folder.
"""
