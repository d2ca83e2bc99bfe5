from pathlib import Path

FILE = Path(__file__).with_suffix(".json")


def check_answers(a):
    pass
