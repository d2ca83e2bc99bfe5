"""Makes reports for people, and files for other tools, from a stored result.

- page/ makes report.html, and paper/ writes the same figures and tables as files for a paper.
- notebook/ gives those figures to Python callers, as objects that display in a cell.
- explain.py tells what happened to one job. story.py adds its messages, and diagram.py draws them.
- exports.py writes a result in the formats of other tools.
- cpu_ranges.py gives jobs numbered CPUs, which the Gantt chart and Batsim's format need.

Nothing here simulates, so every report and export can be made again from the result folder.
"""
