"""What a scenario file may say, and how one is loaded and checked.

Begin with `schema`, which has the `Scenario` and its main tables, and with `loading`, which makes
one from a file and from `--set`. `fields` has the kinds of value that keys take. `from_python`
converts the values of a dict, and `in_memory` holds those that stand in for files. Each other
module has the keys of one subject.
"""
