"""report.html: one page that holds all its data, figures and code.

Begin at writing.py, which gathers the content and fills a template from templates/. figure.py and
table.py define figures and tables as plain data, which paper/ also reads. encodings.py has the
parts that the charts share. Most of the other modules each make one section of the page.
"""
