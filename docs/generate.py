"""Writes the manual's references of scenario keys, commands, records and the Python interface.

`make docs` runs this file, and tests/test_docs.py fails while a page is out of date. What a page
says comes from the code: the docstrings in scenarios/spec/, the commands' help texts, and the
docstrings of the public names. Where such a text names a page, as in docs/simulate/faults.md,
the name becomes a link.
"""

import inspect
import json
import os
import re
import textwrap
import typing
from functools import cached_property
from pathlib import Path

from typer.main import get_command

import peergrid
import peergrid.gym
import peergrid.testing
from peergrid.cli.main import app
from peergrid.peers import records
from peergrid.scenarios.report.notebook.figure import Figure
from peergrid.scenarios.results.history import KIND_NAMES
from peergrid.scenarios.spec.schema import attribute_docstrings, json_schema

REFERENCE = Path(__file__).parent / "reference"
NOTICE = "<!-- `make docs` writes this page from the code. Do not edit it by hand. -->"


# Markdown.


def page(*parts):
    return "\n\n".join(filter(None, (NOTICE, *parts))) + "\n"


def table(headings, rows):
    def line(cells):
        escaped = (" ".join(cell.split()).replace("|", r"\|") for cell in cells)
        return f"| {' | '.join(escaped)} |"

    return "\n".join([line(headings), "|---" * len(headings) + "|", *map(line, rows)])


def link_to(heading, text=None):
    anchor = re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
    return f"[{text or heading}](#{anchor})"


def with_links(text):
    def link(match):
        target = REFERENCE.parents[1] / match[0]
        title = re.search(r"(?m)^# (.*)", target.read_text(encoding="utf-8"))[1]
        return f"[{title}]({os.path.relpath(target, REFERENCE)})"

    return re.sub(r"docs/[\w/-]+\.md", link, text)


# Scenario keys. They are read from the JSON Schema that editors get too.

KEYS_OPENING = """\
# Scenario keys

This page lists every key of a scenario file. [The scenario file](../simulate/scenario.md) teaches
how to write one, and how to write [durations, sizes, rates and
fractions](../simulate/scenario.md#values). Where the default is empty, the key is not set unless
you set it, and its meaning says what happens then."""
TOP_LEVEL = "The top level"
# This table has the same keys as the other, so it gets no section of its own.
SAME_KEYS = {"SchedulerOverrides": "SchedulerTable"}
# A table that shares this many keys with an earlier one names them, and does not repeat them.
MANY_KEYS = 5
TYPE_NAMES = {
    "integer": "whole number",
    "string": "text",
    "boolean": "true or false",
    "array": "list",
    "object": "table",
}
UNITS = {
    "duration": [(86_400, "d"), (3600, "h"), (60, "m"), (1, "s"), (0.001, "ms")],
    "rate": [(125_000, "Mb/s")],
}


def keys_page():
    schema = json_schema()
    tables = {TOP_LEVEL: schema, **schema["$defs"]}
    headings = {TOP_LEVEL: TOP_LEVEL} | headings_below(schema, "", tables, taken=set())
    shown, sections = {}, []
    for name, heading in headings.items():
        rows = key_rows(tables[name], headings)
        earlier = max(shown, key=lambda other: len({*rows} & {*shown[other]}), default=None)
        shared, note = [row for row in rows if row in shown.get(earlier, ())], ""
        if len(shared) >= MANY_KEYS:
            rows = [row for row in rows if row not in shared]
            names = ", ".join(row[0] for row in shared)
            note = f"It also takes these keys of {link_to(earlier)}: {names}."
        shown[heading] = rows
        sections += [
            f"{'###' if '.' in heading.replace('.NAME', '') else '##'} {heading}",
            "" if name == TOP_LEVEL else with_links(tables[name]["description"]),
            table(["Key", "Value", "Default", "Meaning"], rows),
            note,
        ]
    return page(KEYS_OPENING, *sections)


def headings_below(parent, prefix, tables, taken):
    """Gives each table below `parent` a heading. One that stands under several keys gets one."""
    children = {}
    for key, value in parent["properties"].items():
        for name in tables_in(value):
            if name not in taken:
                taken.add(name)
                children[name] = key, value
    headings = {}
    for name, (key, value) in children.items():
        path = prefix + key + (".NAME" if "additionalProperties" in value else "")
        headings[name] = f"`[[{path}]]`" if value.get("type") == "array" else f"`[{path}]`"
        if len(tables_in(value)) > 1:
            model = tables[name]["properties"].get("model", {}).get("const")
            headings[name] += f' with `model = "{model}"`' if model else " with a `file`"
        headings |= headings_below(tables[name], f"{path}.", tables, taken)
    return headings


def tables_in(value):
    names = re.findall(r'"#/\$defs/(\w+)"', json.dumps(value))
    return [SAME_KEYS.get(name, name) for name in names]


def key_rows(keys_table, headings):
    """Begins at the first required key. Those before it are inherited, and matter less."""
    keys, required = list(keys_table["properties"]), keys_table.get("required", [])
    first = keys.index(required[0]) if required else 0
    rows = []
    for key in keys[first:] + keys[:first]:
        value = keys_table["properties"][key]
        default = "required" if key in required else shown_default(value)
        meaning = with_links(value["description"])
        rows.append((f"`{key}`", kind_of(value, headings), default, meaning))
    return rows


def kind_of(value, headings):
    """Says in words what a JSON Schema allows."""
    if "$ref" in value:
        return link_to(headings[tables_in(value)[0]], "table")
    if forms := value.get("anyOf") or value.get("oneOf"):
        return " or ".join(kind_of(form, headings) for form in forms)
    if "enum" in value or "const" in value:
        return ", ".join(f"`{name}`" for name in value.get("enum") or [value["const"]])
    if "title" in value:
        return value["title"]
    if value.get("format") == "path":
        return "file"
    if inner := tables_in(value):
        many = link_to(headings[inner[0]], "tables")
        return f"list of {many}" if value["type"] == "array" else f"{many} by name"
    if "enum" in value.get("items", ()):
        return f"list of {kind_of(value['items'], headings)}"
    name = TYPE_NAMES.get(value["type"], value["type"])
    # The larger bounds only guard against overflow, and would be noise here.
    if value.get("maximum", float("inf")) <= 100_000:
        return f"{name}, up to {value['maximum']:,.0f}"
    return name


def shown_default(value):
    if "default" not in value:
        return ""
    default = value["default"]
    for size, unit in UNITS.get(value.get("title"), ()):
        if default >= size and (default / size).is_integer():
            return f'`"{default / size:g}{unit}"`'
    return f"`{json.dumps(default)}`"


# Commands.

COMMANDS_OPENING = """\
# Commands

`peergrid COMMAND --help` prints the same for one command. `peergrid --install-completion` sets up
your shell to complete commands and options.

| Exit code | Meaning |
|---|---|
| 0 | The command did what it was asked. |
| 1 | A run, an audit or a check failed. |
| 2 | The input was wrong. The message says where. |
| 130 | The command was interrupted. |"""


def commands_page():
    commands = get_command(app).commands
    summaries = [
        (link_to(f"`peergrid {name}`", f"`{name}`"), command.help.split("\n\n")[0])
        for name, command in commands.items()
    ]
    sections = [part for name in commands for part in command_section(name, commands[name])]
    return page(COMMANDS_OPENING, table(["Command", "What it does"], summaries), *sections)


def command_section(name, command):
    arguments = [one for one in command.params if one.param_type_name == "argument"]
    options = [one for one in command.params if one not in arguments and not one.hidden]
    usage = ["peergrid", name, *(["[OPTIONS]"] if options else []), *map(typed_as, arguments)]
    rows = [
        (f"`{typed_as(one)}`", option_default(one), with_links(one.help or ""))
        for one in arguments + options
    ]
    yield f"## `peergrid {name}`"
    yield with_links(inspect.cleandoc(command.help))
    yield f"```text\n{' '.join(usage)}\n```"
    yield table(["Argument or option", "Default", "Meaning"], rows) if rows else ""


def typed_as(parameter):
    value = parameter.metavar or parameter.name.upper()
    if parameter.param_type_name == "argument":
        return value if parameter.required or value.startswith("[") else f"[{value}]"
    flags = ", ".join(parameter.opts + parameter.secondary_opts)
    return flags if parameter.is_flag else f"{flags} {value}"


def option_default(parameter):
    if parameter.required:
        return "required"
    if parameter.envvar:
        return f"`${parameter.envvar}`"
    default = parameter.default
    return "" if default is None or default is False or default == "" else f"`{default}`"


# The Python interface.

PYTHON_OPENING = """\
# The Python interface

```python
import peergrid

scenario = peergrid.load("demo", set={"grid.policy": "pool"})
result = peergrid.run(scenario, engine="inline")
print(result.summary["mean_wait"])
print(result.jobs.group_by("site").len())
```

This page lists every public name. Nothing else in the package is public. Tables are polars data
frames, with the columns of the [result files](results.md). Times are seconds and sizes are bytes.
`peergrid.gym` needs the extra `rl`."""
# Only peergrid itself uses these members, though their names have no underscore.
INTERNAL = {"Job.whole", "Event.has", "LiveGrid.running_only_once"}
# Users make objects of these classes themselves. peergrid makes those of the others.
CONSTRUCTED = {"Executor", "LiveGrid", "Simulation", "ScriptedGrid", "SiteChoiceEnv"}
NO_MEMBERS = {"Scenario"}
# These names are neither classes nor functions, so they cannot have a docstring.
VALUES = {
    "Seconds": 'The type of a field of `Params` that takes a duration such as `"5m"`. The'
    " protocol gets the value as a number of seconds.",
    "ID": "The name under which the environment is registered with Gymnasium: `{!r}`.",
    "JOB_FEATURES": 'The numbers in `observation["job"]`, in order: `{}`.',
    "BID_FEATURES": 'The numbers in each row of `observation["bids"]`, in order: `{}`.',
}


def python_page():
    things = {
        f"`{module.__name__}.{name}`": getattr(module, name)
        for module in (peergrid, peergrid.testing, peergrid.gym)
        for name in sorted(module.__all__, key=lambda name: (not name.islower(), name))
    }
    # Users are handed objects of these classes, and have no need to import them.
    things |= {
        "`self.site` of a protocol": typing.get_type_hints(peergrid.Protocol)["site"],
        "`self.peer` of a service": typing.get_type_hints(peergrid.Service)["peer"],
        "What `sweep` returns": typing.get_type_hints(peergrid.sweep)["return"],
        "A figure": Figure,
    }
    classes = {thing: heading for heading, thing in things.items() if inspect.isclass(thing)}
    summaries, sections = [], []
    for heading, thing in things.items():
        name = heading.strip("`").rpartition(".")[2]
        about = VALUES[name].format(thing) if name in VALUES else docstring(thing)
        summaries.append((link_to(heading), re.split(r"(?<=\.)\s", about)[0]))
        sections += [f"## {heading}", call_of(name, thing), about]
        if thing in classes and name not in NO_MEMBERS:
            sections += members(thing, classes)
    return page(PYTHON_OPENING, table(["Name", "What it is"], summaries), *sections)


def call_of(name, thing):
    """Shows how a function or a class is called, if users call it."""
    if inspect.isclass(thing) and name in CONSTRUCTED:
        thing = thing.__init__
    return f"```text\n{name}{signature(thing)}\n```" if inspect.isfunction(thing) else ""


def members(cls, headings):
    """Yields a table of the class's attributes, and a list of its methods.

    An attribute that only the class's own docstring explains is left out of the table.
    """
    attributes, methods = {}, {}
    described = attribute_docstrings(cls)
    for key in inspect.get_annotations(cls):
        if key in described or f"`{key}`" not in cls.__doc__:
            attributes[key] = with_links(described.get(key, ""))
    for key, member in vars(cls).items():
        if isinstance(member, property | cached_property) or inspect.isclass(member):
            attributes[key] = docstring(member)
        elif inspect.isfunction(member):
            methods[key] = member

    def is_public(key):
        return not key.startswith("_") and f"{cls.__name__}.{key}" not in INTERNAL

    if cls.__base__ in headings:
        yield f"It also has all that {link_to(headings[cls.__base__])} has."
    if rows := [(f"`{key}`", text) for key, text in attributes.items() if is_public(key)]:
        yield table(["Attribute", "Meaning"], rows)
    for key in filter(is_public, methods):
        yield f"- **`{key}{signature(methods[key])}`**"
        yield textwrap.indent(docstring(methods[key]), "  ")


def signature(function):
    """Gives a function's parameters and their defaults, without their types or `self`."""
    parameters = []
    for parameter in inspect.signature(function).parameters.values():
        default = ... if inspect.isfunction(parameter.default) else parameter.default
        if parameter.name != "self":
            parameters.append(parameter.replace(annotation=parameter.empty, default=default))
    return str(inspect.Signature(parameters)).replace("Ellipsis", "...")


def docstring(thing):
    return with_links(inspect.cleandoc(thing.__doc__ or ""))


# Records.


def records_page():
    def row(kind, name):
        record = records.TYPES[kind]
        fields = {column: f"`{field}`" for field, column in record.columns.items()}
        meaning = docstring(record).partition("\n\n")[0]
        return [f"`{name}`", str(kind), meaning, fields.get("other", ""), fields.get("value", "")]

    def codes(field, enum):
        return [f"`{field}`", ", ".join(f"{code.value} {code.name.lower()}" for code in enum)]

    enums = {"state": records.State, "ending": records.Ending, "cause": records.Cause}
    return page(
        "# Records",
        "These are the kinds of record in [history.parquet](results.md#historyparquet). The last "
        "two columns say what its columns `other` and `value` hold. A `runner`, `bidder` or `site` "
        "is a peer's number, and times are microseconds.",
        table(
            ["`kind_name`", "`kind`", "Meaning", "`other`", "`value`"],
            [row(kind, name) for kind, name in KIND_NAMES.items()],
        ),
        "These fields hold codes:",
        table(["Field", "Codes"], [codes(field, enum) for field, enum in enums.items()]),
    )


def pages():
    return {
        REFERENCE / "scenario-keys.md": keys_page(),
        REFERENCE / "commands.md": commands_page(),
        REFERENCE / "python.md": python_page(),
        REFERENCE / "records.md": records_page(),
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
