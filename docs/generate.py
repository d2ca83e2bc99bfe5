"""Writes the manual's references of scenario keys, commands and the Python interface.

`make docs` runs this file, and tests/test_docs.py fails while a page is out of date. What a page
says comes from the code: the docstrings in scenarios/spec/, the commands' help texts, and the
docstrings of the public names. Where such a text names a page, as in docs/simulate/faults.md,
the name becomes a link.
"""

import ast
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
from peergrid.scenarios.spec.schema import attribute_docstrings, json_schema

REFERENCE = Path(__file__).parent / "reference"
NOTICE = "<!-- `make docs` writes this page from the code. Do not edit it by hand. -->"


# Markdown.


def page(*parts):
    return "\n\n".join(filter(None, (NOTICE, *parts))) + "\n"


def table(headings, rows):
    def line(cells):
        return "| " + " | ".join(" ".join(cell.split()).replace("|", r"\|") for cell in cells) + " |"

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
TYPE_NAMES = {"integer": "whole number", "string": "text", "boolean": "true or false"}
UNITS = {
    "duration": [(86_400, "d"), (3600, "h"), (60, "m"), (1, "s"), (0.001, "ms")],
    "rate": [(125_000, "Mb/s")],
}


def keys_page():
    schema = json_schema()
    tables = {TOP_LEVEL: schema, **schema["$defs"]}
    headings = {TOP_LEVEL: TOP_LEVEL}
    name_tables(schema, "", tables, headings)
    rows, sections = {}, []
    for name, heading in headings.items():
        keys, required = tables[name]["properties"], tables[name].get("required", ())
        own = [key_row(key, keys[key], key in required, headings) for key in keys]
        earlier = max(rows, key=lambda other: len({*own} & {*rows[other]}), default=None)
        shared = [row for row in own if row in rows.get(earlier, ())]
        rows[heading], note = own, ""
        if len(shared) >= MANY_KEYS:
            own = [row for row in own if row not in shared]
            names = ", ".join(row[0] for row in shared)
            note = f"It also takes these keys of {link_to(earlier)}: {names}."
        about = "" if name == TOP_LEVEL else with_links(tables[name]["description"])
        level = "###" if "." in heading else "##"
        keys_table = table(["Key", "Value", "Default", "Meaning"], own)
        sections += [f"{level} {heading}", about, keys_table, note]
    return page(KEYS_OPENING, *sections)


def name_tables(parent, prefix, tables, headings):
    """Gives each table below `parent` a heading, after the first key under which it is met."""
    for key, value in parent["properties"].items():
        found = list(tables_in(value))
        for name in found:
            if name in headings:
                continue
            path = prefix + key + (".NAME" if value.get("additionalProperties") else "")
            heading = f"`[[{path}]]`" if value.get("type") == "array" else f"`[{path}]`"
            model = tables[name]["properties"].get("model", {}).get("const")
            if len(found) > 1:
                heading += f' with `model = "{model}"`' if model else " with a `file`"
            headings[name] = heading
            name_tables(tables[name], f"{path}.", tables, headings)


def tables_in(value):
    for name in re.findall(r'"#/\$defs/(\w+)"', json.dumps(value)):
        yield SAME_KEYS.get(name, name)


def key_row(key, value, is_required, headings):
    default = "required" if is_required else shown_default(value)
    return f"`{key}`", kind_of(value, headings), default, with_links(value["description"])


def kind_of(value, headings):
    """Says in words what a JSON Schema allows."""
    if "$ref" in value:
        return link_to(headings[next(tables_in(value))], "table")
    if "anyOf" in value:
        return " or ".join(kind_of(form, headings) for form in value["anyOf"])
    if "enum" in value or "const" in value:
        return ", ".join(f"`{name}`" for name in value.get("enum") or [value["const"]])
    if "title" in value:
        return value["title"]
    if value.get("format") == "path":
        return "file"
    if value["type"] in ("array", "object"):
        name = "list" if value["type"] == "array" else "table"
        inner = value.get("items") or value.get("additionalProperties")
        is_plain = inner in (None, True) or "type" in inner or "anyOf" in inner
        return name if is_plain else f"{name}, each of {kind_of(inner, headings)}"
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
# Users get these objects from others, and do not make them.
NOT_CONSTRUCTED = {"Result", "Scenario", "Job", "Bid", "Outcome", "Event"}
NO_MEMBERS = {"Scenario"}
# These names are neither classes nor functions, so they cannot have a docstring.
VALUES = {
    "Seconds": "The type of a field of `Params` that takes a duration such as `\"5m\"`. The"
    " protocol gets the value as a number of seconds.",
    "ID": "The name under which the environment is registered with Gymnasium.",
    "JOB_FEATURES": 'The names of the numbers in `observation["job"]`, in order.',
    "BID_FEATURES": 'The names of the numbers in each row of `observation["bids"]`, in order.',
}


def python_page():
    public = {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in (peergrid, peergrid.testing, peergrid.gym)
        for name in sorted(module.__all__, key=lambda name: (not name.islower(), name))
    }
    handed_out = {
        "`self.site` of a protocol": typing.get_type_hints(peergrid.Protocol)["site"],
        "`self.site` of a policy": typing.get_type_hints(peergrid.Policy)["site"],
        "`self.peer` of a service": typing.get_type_hints(peergrid.Service)["peer"],
        "What `sweep` returns": typing.get_type_hints(peergrid.sweep)["return"],
    }
    headings = [*(f"`{path}`" for path in public), *handed_out]
    sections = [part for path in public for part in name_section(path, public[path])]
    for heading, cls in handed_out.items():
        sections += [f"## {heading}", docstring(cls), *members(cls, cls.__name__)]
    return page(PYTHON_OPENING, "\n".join(f"- {link_to(one)}" for one in headings), *sections)


def name_section(path, thing):
    name = path.rpartition(".")[2]
    yield f"## `{path}`"
    if name in VALUES:
        yield VALUES[name]
        yield f"It is `{thing!r}`." if isinstance(thing, str | tuple) else ""
        return
    if inspect.isfunction(thing):
        yield f"```text\n{name}{signature(thing)}\n```"
    elif "__init__" in vars(thing) and name not in NOT_CONSTRUCTED:
        yield f"```text\n{name}{signature(thing.__init__)}\n```"
    yield docstring(thing)
    if inspect.isclass(thing) and name not in NO_MEMBERS:
        yield from members(thing, name)


def members(cls, name):
    """Yields a table of the class's attributes, and then a list of its methods."""
    attributes, methods = {}, {}
    for owner in reversed(cls.__mro__):
        if not owner.__module__.startswith("peergrid."):
            continue
        described = attribute_docstrings(owner)
        attributes |= {key: described.get(key, "") for key in inspect.get_annotations(owner)}
        for key, member in vars(owner).items():
            if isinstance(member, property | cached_property) or inspect.isclass(member):
                attributes[key] = docstring(member)
            elif inspect.isfunction(member):
                methods[key] = member

    def is_public(key):
        return not key.startswith("_") and f"{name}.{key}" not in INTERNAL

    rows = [(f"`{key}`", with_links(text)) for key, text in attributes.items() if is_public(key)]
    yield table(["Attribute", "Meaning"], rows) if rows else ""
    for key in filter(is_public, methods):
        text = docstring(methods[key]).replace("\n", "\n  ").replace("\n  \n", "\n\n")
        yield f"- **`{key}{signature(methods[key])}`**" + (f"\n\n  {text}" if text else "")


def signature(function):
    """Gives the parameters and their defaults as the source has them, without their types."""
    source = inspect.getsource(function)
    arguments = ast.parse(textwrap.dedent(source)).body[0].args
    for argument in ast.walk(arguments):
        if isinstance(argument, ast.arg):
            argument.annotation = None
    return "(" + re.sub(r"^self\b(, /)?(, )?", "", ast.unparse(arguments)) + ")"


def docstring(thing):
    return with_links(inspect.cleandoc(thing.__doc__ or ""))


def pages():
    return {
        REFERENCE / "scenario-keys.md": keys_page(),
        REFERENCE / "commands.md": commands_page(),
        REFERENCE / "python.md": python_page(),
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
