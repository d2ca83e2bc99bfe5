"""A report's figures and tables as files for a paper. Only this folder loads matplotlib."""
