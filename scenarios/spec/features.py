"""The features that a job asks for, in the one form that set-up takes: `ib&a|ib&b`."""

import re

MAX_ALTERNATIVES = 256
_MAX_BRACKETS = 50
_Alternatives = list[list[str]]


def features(text: str) -> str:
    """`&`, a comma or a space joins names more tightly than `|`. Raises ValueError."""
    tokens = ["", *reversed(re.findall(r"[^\s,&|()]+|[&|()]", text))]  # the first marks the end
    is_plain = not re.search(r"[\[\]*!]", text) and text.count("(") <= _MAX_BRACKETS
    if not is_plain or not (alternatives := _any_of(tokens, closing="")):
        raise ValueError(f"{text!r} is not a list of features: write like ib&(a|b)")
    return "|".join(dict.fromkeys("&".join(dict.fromkeys(names)) for names in alternatives))


def _any_of(tokens: list[str], closing: str) -> _Alternatives:
    """Takes the tokens up to `closing` off the end. There are no alternatives if they are amiss."""
    done: _Alternatives = []
    current: _Alternatives = [[]]
    needs_name = True
    while tokens:
        token = tokens.pop()
        if token in ("&", "|", ")", ""):
            if needs_name or token not in ("&", "|", closing):
                return []
            if token != "&":
                done, current = done + current, [[]]
            if token == closing:
                return done
            needs_name = True
        else:
            if not (others := _any_of(tokens, ")") if token == "(" else [[token]]):
                return []
            if len(done) + len(current) * len(others) > MAX_ALTERNATIVES:
                raise ValueError(f"its features have over {MAX_ALTERNATIVES} alternatives")
            current, needs_name = [names + more for names in current for more in others], False
    return []
