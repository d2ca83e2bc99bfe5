"""Rewrites a collection so that it names nobody and nothing, and still gives the same schedule.

Nothing passes by default. A column or a setting is kept only if it has a rule here, and each rule
either replaces names or lets only values of a known form through.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial

from peergrid.scenarios.readers.host_names import expand, fold
from peergrid.scenarios.readers.workloads.sacct.columns import key
from .collect import Collection
from .listings import settings_in
from .pseudonyms import NO_NAME, Pseudonyms
from .tables import SEPARATOR, Table

Rule = Callable[[str], str]
Rules = Mapping[str, Rule]

_FIGURE = re.compile(
    r"(?i:[-\d:.,_+%\[\]T]*[kmgtp?]?[cn]?( sec| min)?"
    r"|unlimited|infinite|invalid|partition_limit|parent|inf|yes|no)"
)
_REASON = (
    r"(?:QOS|Assoc|Max|Partition|JobHeld|JobHold|JobArray|Dependency|Reservation|BurstBuffer)[A-Za-z]*"
    r"|None|Priority|Resources|BeginTime|ReqNodeNotAvail|NodeDown|Licenses|Prolog|Cleaning"
    r"|BadConstraints|InvalidQOS|InvalidAccount|AccountNotAllowed|TimeLimit|NonZeroExitCode"
)
_KNOWN_RESOURCES = "cpu mem node billing energy vmem pages fs/disk gpu shard mps gpumem gpuutil"
_PLUGINS = (
    "none default basic multifactor backfill builtin partition_prio qos linear cons_res cons_tres "
    "cray_aries slurmdbd flat tree block 3d_torus"
)
_FREE_TEXT = re.compile(r"(?:^|\s)(?:Reason|Comment|Extra|OS)=.*")


def anonymize(collection: Collection) -> Collection:
    names = Pseudonyms()
    _rewritten("jobs", collection.files["jobs"], names)
    names.end_of_jobs()
    for name, content in collection.files.items():
        if name != "jobs":
            _rewritten(name, content, names)
    names.of("cluster", collection.cluster or "")
    names.settle()
    cluster = names.of("cluster", collection.cluster or "")
    return replace(
        collection,
        cluster=cluster or None,
        prefix=(),
        files={
            name: _rewritten(name, content, names) for name, content in collection.files.items()
        },
        commands={
            name: [re.sub(r"(?is)(clusters=).*", rf"\g<1>{cluster}", word) for word in words]
            for name, words in collection.commands.items()
        },
        gaps=[replace(gap, said=None) for gap in collection.gaps],
        is_anonymized=True,
    )


def _rewritten(name: str, content: Table | str, names: Pseudonyms) -> Table | str:
    rules = _rules(name, names)
    if not isinstance(content, Table):
        return "".join((_config if name == "config" else _records)(content, rules))
    # Most columns repeat a few values, so each value is worked out once.
    kept = {
        place: rule if rule is _figure else cache(rule)
        for place, heading in enumerate(content.header)
        if (rule := _rule_for(heading, rules))
    }
    header = [content.header[place] for place in kept]
    rows: Iterator[list[str]] = (
        [rule(row[place]) for place, rule in kept.items()] for row in content.rows()
    )
    if name in ("associations", "shares"):
        rows = _in_order_of_pseudonyms(list(map(key, header)), list(rows))
    lines = list(map(SEPARATOR.join, rows))
    return Table(header, sorted(lines) if name == "qos" else lines)


def _rules(file: str, names: Pseudonyms) -> Rules:
    """Returns the rules for one file. Each key is a pattern for names of columns or settings."""
    user, account, qos, partition, reservation, cluster = (
        partial(names.of, kind)
        for kind in ("user", "account", "qos", "partition", "reservation", "cluster")
    )
    hosts, resources = _or_nothing(partial(_hosts, names)), partial(_resources, names)
    limits: Rules = {
        "(grp|max)tres.*": resources,
        "(grp|max)(jobs|submit|wall).*|priority": _figure,
    }
    memory = {"(def|max)memper(cpu|node)|overtimelimit": _figure, "jobdefaults": _options}
    rules: dict[str, dict[str, Rule]] = {
        "jobs": {
            "jobid|submit|eligible|start|end|elapsed|suspended|timelimit": _figure,
            "nnodes|ncpus|reqmem": _figure,
            "user": user,
            "account": account,
            "partition": _each(partition),
            "qos": _each(qos),
            "reservation": reservation,
            "(req|alloc)tres": resources,
            "reqgres": _or_nothing(partial(_generic_resources, names)),
            "nodelist": hosts,
            "state": partial(_start, "[A-Z_]+"),  # The rest may say who cancelled the job.
            "reason": partial(_start, rf"(?:{_REASON})\b"),
            "constraints": partial(_features, names),
        },
        "qos": {
            **limits,
            "name": qos,
            "preempt": _each(qos),
            "usagefactor": _figure,
            "flags|preemptmode": _options,
        },
        "associations": {
            **limits,
            "account|par(ent)?name": account,
            "user": user,
            "partition": partition,
            "id": partial(_ids, names),
            "(fair)?shares?": _figure,
            "(def(ault)?)?qos": _each(qos),
        },
        "events": {
            "nodename": hosts,
            "(time)?(start|end)": _figure,
            "state": partial(_start, r"[A-Z_+]+[*~#!%$@^-]?"),
            "reason": partial(_start, "(?i)(powered down|not responding)$"),
        },
        "reservations": {
            "name": reservation,
            "id|(time)?(start|end)": _figure,
            "assoc(iation)?s": partial(_ids, names),
            "nodenames?": hosts,
            "tres": resources,
            "flags": _options,
        },
        "shares": {
            # sshare shows the tree of accounts by indenting them.
            "account": lambda text: _start(" *", text) + account(text.strip()),
            "user": user,
            "(raw|norm)shares|(raw|effectv)usage|fairshare": _figure,
        },
        "config": {
            **memory,
            "priorityweighttres": _or_nothing(resources),
            "priority(weight.*|maxage|decayhalflife|calcperiod|favorsmall)": _figure,
            "fairsharedampeningfactor|maxjobcount|maxarraysize|schedulertimeslice": _figure,
            "preemptexempttime|resvoverrun|suspendtime": _figure,
            "slurmversion": partial(_start, r"[\d.]+"),
            "(priority|preempt|scheduler|select|accountingstorage)type|topologyplugin": _plugin,
            "priority(flags|usageresetperiod)|preemptmode": _options,
            "(scheduler|selecttype)parameters": _options,
            "accountingstorageenforce|enforcepartlimits|privatedata": _options,
            "jobsubmitplugins": _each(partial(names.of, "plugin")),
        },
        "nodes": {
            "nodename": hosts,
            "cpu(tot|alloc|efctv|speclist)|corespeccount|corespersocket|threadspercore": _figure,
            "sockets|boards|realmemory|memspeclimit|weight": _figure,
            "(available|active)?features": _or_nothing(partial(_features, names)),
            "gres": _or_nothing(partial(_generic_resources, names)),
            "cfgtres": resources,
            "state": partial(_start, r"[A-Z_+*~#!%$@^-]+"),
            "partitions": _each(partition),
        },
        "partitions": {
            **memory,
            "partitionname": partition,
            "alternate": _each(partition),
            "nodes": hosts,
            "(allow|deny)?qos": _each(qos),
            "(allow|deny)accounts": _each(account),
            "allowgroups": _each(partial(names.of, "group")),
            "default|(default|max|grace)time|(min|max|total)nodes|totalcpus|maxcpusper.*": _figure,
            "priority(jobfactor|tier)?|hidden|lln|rootonly|reqresv|exclusive(user|topo)": _figure,
            "oversubscribe|shared|exclusive|preemptmode|state|selecttypeparameters": _options,
            "tres(billingweights)?": _or_nothing(resources),
        },
    }
    return rules[file] | {"cluster(name)?": cluster}


def _rule_for(heading: str, rules: Rules) -> Rule | None:
    return next((rule for keys, rule in rules.items() if re.fullmatch(keys, key(heading))), None)


def _config(text: str, rules: Rules) -> Iterator[str]:
    yield _start(r"Configuration data as of [\d:T-]+", text) + "\n"
    for name, value in sorted(settings_in(text).items()):
        if rule := _rule_for(name, rules):
            yield f"{name:<23} = {rule(value)}\n"


def _records(text: str, rules: Rules) -> Iterator[str]:
    """Rewrites the output of `scontrol show nodes` or `partitions`, line by line."""
    rule_for = cache(lambda name: _rule_for(name, rules))
    for line in text.split("\n"):
        pairs = re.findall(r"(?<!\S)([A-Za-z]+)=(\S*)", _FREE_TEXT.sub("", line))
        kept = [f"{name}={rule(value)}" for name, value in pairs if (rule := rule_for(name))]
        if kept or not line:
            yield _start(" *", line) + " ".join(kept) + "\n"


def _in_order_of_pseudonyms(header: list[str], rows: list[list[str]]) -> Iterator[list[str]]:
    """Yields the rows of a tree of associations from the top down, sorted by pseudonym.

    Slurm's own order is alphabetical, and so would hint at the real names.
    """
    parents = [name for name in header if name in ("parname", "parentname")]
    own, children = defaultdict[str, list[list[str]]](list), defaultdict[str, set[str]](set)
    path: list[str] = []
    for row in rows:
        cells = dict(zip(header, row, strict=True))
        indented = cells.get("account", "")
        account = indented.strip()
        if account not in own:
            path[len(indented) - len(account) :] = [account]
            above = cells[parents[0]] if parents else "".join(path[-2:-1])
            children[above].add(account)
        own[account].append(row)
    user = header.index("user") if "user" in header else 0
    # PrivateData may hide an account's parent, so the tree can have several tops.
    tops = {name for above, below in children.items() if above not in own for name in below}
    stack = sorted(own, key=lambda name: (name not in tops, name), reverse=True)
    while stack:
        if (account := stack.pop()) in own:
            yield from sorted(own.pop(account), key=lambda row: row[user])
            stack += sorted(children[account], reverse=True)


def _start(form: str, text: str) -> str:
    """Keeps only as much of the text's start as has this form."""
    return found[0] if (found := re.match(form, text)) else ""


def _figure(text: str) -> str:
    """Keeps a number, a time, a job's id, or one of Slurm's words that stand in for them."""
    return text if text in NO_NAME or _FIGURE.fullmatch(text) else ""


def _options(text: str) -> str:
    """Keeps a list of Slurm's own keywords, apart from any whose value is not a figure."""
    options = (option.partition("=") for option in text.split(","))
    return ",".join(
        name + equals + value
        for name, equals, value in options
        if re.fullmatch(r"\(null\)|\w+(:\d+)?", name) and _figure(value) == value
    )


def _plugin(text: str) -> str:
    """Keeps a plugin's name only if it comes with Slurm. Other names could identify the centre."""
    family, _, name = text.partition("/")
    return text if text in NO_NAME or name in _PLUGINS.split() else f"{family}/other"


def _ids(names: Pseudonyms, text: str) -> str:
    """Renumbers associations.

    They are often created in alphabetical order, so their real ids would hint at the names.
    """
    return re.sub(
        r"\d+", lambda found: names.of("id", found[0]).removeprefix("id").lstrip("0"), _figure(text)
    )


def _or_nothing(rule: Rule) -> Rule:
    return lambda text: text if text in NO_NAME else rule(text)


def _each(rule: Rule) -> Rule:
    """Makes a rule for a list of names with commas between them."""
    return partial(re.sub, r"[^,+-][^,]*", lambda name: rule(name[0]))


def _hosts(names: Pseudonyms, text: str) -> str:
    try:
        return fold(names.of("node", host) for host in expand(text))
    except ValueError:  # The list is malformed, so nothing could read it anyway.
        return ""


def _features(names: Pseudonyms, text: str) -> str:
    """Replaces the names in a list of features, or in a constraint such as `[a*2&(b|c)]`."""
    return re.sub(
        r"(\*\d+)|[^,&|()\[\]*\s]+", lambda found: found[1] or names.of("feature", found[0]), text
    )


def _resource(names: Pseudonyms, text: str) -> str:
    """Replaces what a centre has named in `cpu`, `gres/gpu:a100` or `license/matlab`."""
    family = _start(r"(?i)(gres|license|bb|ic)/", text)
    name, colon, model = text.removeprefix(family).partition(":")
    if name.lower() not in _KNOWN_RESOURCES.split() or family.lower() not in ("", "gres/"):
        name = names.of("resource", name.lower())
    return family + name + colon + names.of("gpu", model)


def _resources(names: Pseudonyms, text: str) -> str:
    """Rewrites a list such as `cpu=4,gres/gpu:a100=1`."""
    amounts = (entry.rpartition("=") for entry in text.split(","))
    return ",".join(f"{_resource(names, name)}={_figure(n)}" for name, _, n in amounts if name)


def _generic_resources(names: Pseudonyms, text: str) -> str:
    """Rewrites a node's list such as `gpu:a100:4(S:0-1),shard:8`."""
    entries = []
    for entry in re.sub(r"\([^()]*\)?", "", text).replace(":no_consume", "").split(","):
        scope = _start("PER_[A-Z]+:", entry)  # A job's request may say what it is counted for.
        name = re.sub(r"(?i):\d+[kmgtp]?$", "", entry.removeprefix(scope))
        entries.append(scope + _resource(names, name) + entry.removeprefix(scope + name))
    return ",".join(entries)
