"""report.html: one page that holds all its data, figures and code."""
