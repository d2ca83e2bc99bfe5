"""Journals that outlive their process, and their node.

A peer's journal is all that it has after a restart. Where a process can really die, the journal is
a SQLite file. Where a node can be lost, other nodes keep copies of it.

    journal_file.py   a journal, or a copy of one, as a SQLite file
    copies.py         the rules that keep copies equal, and that let only one writer use them
    private_files.py  files that only their owner can read, and locks

`copies.py` touches no files, so simulated faults exercise the same rules that live grids rely on.
"""
