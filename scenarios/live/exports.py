"""Which of the submitter's variables a job gets."""

import os
import re
from typing import NamedTuple

from peergrid.policies.model.sbatch.variables import OF_A_LOGIN, without_a_parents

# They tell where things are on this machine, so they would only break a login on another.
_OF_THIS_MACHINE = re.compile(
    rf"{OF_A_LOGIN}|LD_LIBRARY_PATH|MANPATH|TMPDIR|HOSTNAME|OLDPWD|SHLVL|_|_LMFILES_|LOADEDMODULES"
    r"|(SSH|XDG|DBUS|BASH|_*LMOD|_*MODULES?|_ModuleTable).*"
)


class Exports(NamedTuple):
    named: dict[str, str]  # these go wherever the job does
    inherited: dict[str, str] | None  # these never go through a prefix; None for the site's own
    wants_login: bool = False


def exports_of(export: str | None, is_a_flag: bool, runs_here: bool, notices: list[str]) -> Exports:
    """`export` is as for sbatch: ALL, NONE, or names with or without values, perhaps after ALL.

    ALL is sbatch's default, and many scripts merely repeat it. So in a script it sends nothing
    through a prefix, and as a flag of `submit` it does.
    """
    own = without_a_parents(os.environ)
    if export is None:
        return Exports({}, own if runs_here else None)
    named, has_all = dict[str, str](), False
    for term in re.findall(r"""(?:"[^"]*"|'[^']*'|[^,])+""", export):
        name, has_value, value = term.strip().partition("=")
        if has_value:
            named[name] = re.sub(r"""^(["'])(.*)\1$""", r"\2", value)
        elif name.upper() in ("ALL", "NONE", "NIL"):
            has_all |= name.upper() == "ALL"
        elif name in os.environ:
            named[name] = os.environ[name]
        else:
            notices.append(f"--export {name}: there is no such variable here")
    if has_all and is_a_flag:
        named = {k: v for k, v in own.items() if not _OF_THIS_MACHINE.fullmatch(k)} | named
    return Exports(named, own if has_all else None, wants_login=not has_all)
