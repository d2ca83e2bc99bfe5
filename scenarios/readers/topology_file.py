"""Reads a topology from a GraphML or GML file, such as those of the Internet Topology Zoo.

A networkx graph is first written as GraphML, so that it is read and checked as a file is.
"""

import io
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from numbers import Integral
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import networkx as nx
import numpy as np

from peergrid.policies.model import units
from peergrid.policies.model.timebase import MILLISECOND, from_seconds
from peergrid.scenarios.errors import InputError, some
from peergrid.scenarios.spec.fields import MAX_SECONDS
from .files import read_bytes, read_text, suffix_of

_UNREADABLE = (
    nx.NetworkXError,
    ElementTree.ParseError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RecursionError,
)
# These are the attributes of nodes and edges that mean anything here.
_ATTRIBUTES = ("label", "name", "latitude", "longitude", "latency", "bandwidth", "linkspeedraw")
_EARTH_RADIUS_KM = 6371
_FIBRE_KM_PER_SECOND = 200_000


def read_topology(path: Path, sites: Sequence[str], notices: list[str]) -> "nx.Graph[int]":
    """Returns the graph with the sites as its first nodes. The other nodes are routers.

    A site takes the node that has its name, or else the next node that no site has taken.
    """
    raw = _parse(path)
    if len(raw) < len(sites):
        raise InputError(f"{path}: has {len(raw)} nodes, too few for {len(sites)} sites")
    numbers = _number_nodes(raw, sites, path, notices)
    graph: nx.Graph[int] = nx.empty_graph(len(raw))
    _name_routers(graph, raw, numbers, sites)
    for a, b, edge in raw.edges(data=True):
        if a == b:
            continue
        graph.add_edge(numbers[a], numbers[b])
        link = graph[numbers[a]][numbers[b]]
        try:
            stated, latency = _bandwidth(_lower(edge)), _latency(_lower(edge), raw, a, b)
        except (ValueError, TypeError) as error:
            raise InputError(f"{path}: the edge from {a} to {b}: {error}") from None
        if stated:  # Parallel links add up.
            link["bandwidth"] = link.get("bandwidth", 0) + stated
        if latency is not None:
            link["latency"] = max(MILLISECOND, from_seconds(latency))
    return graph


def as_graphml(graph: "nx.Graph[Any]") -> bytes:
    """Writes a graph as a file. Numbered nodes are put in order, so that node 0 is the first."""
    copy: nx.Graph[str] = nx.MultiDiGraph() if graph.is_directed() else nx.MultiGraph()
    nodes = sorted(graph) if all(isinstance(node, Integral) for node in graph) else list(graph)
    copy.add_nodes_from((str(node), _as_texts(graph.nodes[node])) for node in nodes)
    if len(copy) < len(graph):
        raise ValueError("two of its nodes have the same name as text: rename one")
    copy.add_edges_from((str(a), str(b), _as_texts(edge)) for a, b, edge in graph.edges(data=True))
    return "\n".join(nx.generate_graphml(copy)).encode()


def _as_texts(attributes: Mapping[Any, Any]) -> dict[str, str]:
    texts = {}
    for key, value in attributes.items():
        if isinstance(value, np.timedelta64):
            value = value / np.timedelta64(1, "s")
        text = str(value.total_seconds() if isinstance(value, timedelta) else value)
        # A graph that was made from a frame has the frame's marks for empty cells.
        if str(key).lower() in _ATTRIBUTES and text not in ("", "None", "nan", "NaT", "<NA>"):
            texts[key] = text
    return texts


def _parse(path: Path) -> "nx.Graph[Any]":
    kind = suffix_of(path)
    try:
        if kind == ".gml":
            # Real files have parallel edges without declaring them, and repeat labels.
            text = re.sub(r"(?m)^\s*multigraph\s+\d\s*$", "", read_text(path))
            text = re.sub(r"\bgraph\s*\[", "graph [ multigraph 1", text, count=1)
            return nx.MultiGraph(nx.parse_gml(text.splitlines(), label="id"))
        if kind in (".graphml", ".xml"):
            return nx.MultiGraph(nx.read_graphml(io.BytesIO(_with_defaults(read_bytes(path)))))
    except InputError:
        raise
    except _UNREADABLE as error:
        raise InputError(f"{path}: not a readable {kind} file: {error}") from None
    raise InputError(f"{path}: a topology file's name should end in .graphml or .gml")


def _with_defaults(graphml: bytes) -> bytes:
    """Writes each key's default into the nodes and edges that lack it, as networkx does not."""
    root = ElementTree.fromstring(graphml)
    for key in root.findall("{*}key"):
        if (default := key.find("{*}default")) is None:
            continue
        key.remove(default)
        for kind in ("node", "edge"):
            if key.get("for", "all") in (kind, "all") and (text := (default.text or "").strip()):
                for element in root.findall(f".//{{*}}{kind}"):
                    if key.get("id") not in (d.get("key") for d in element.findall("{*}data")):
                        tag = key.tag.removesuffix("key") + "data"
                        ElementTree.SubElement(element, tag, key=key.attrib["id"]).text = text
    return bytes(ElementTree.tostring(root))


def _number_nodes(
    raw: "nx.Graph[Any]", sites: Sequence[str], path: Path, notices: list[str]
) -> dict[Any, int]:
    """Numbers the file's nodes: first the sites in their order, and then the routers."""
    by_name: dict[str, Any] = {}
    for key in ("label", "name"):
        for node, data in raw.nodes(data=True):
            if key in (data := _lower(data)):
                by_name.setdefault(str(data[key]).strip().casefold(), node)
    by_name = {str(node).casefold(): node for node in raw} | by_name
    numbers: dict[Any, int] = {}
    unmatched = []
    for number, name in enumerate(sites):
        node = by_name.get(name.casefold())
        if node is None or node in numbers:
            unmatched.append(number)
        else:
            numbers[node] = number
    free = [node for node in raw if node not in numbers]
    numbers |= zip(free, [*unmatched, *range(len(sites), len(raw))], strict=True)
    # The nodes of networkx's generators are only numbers, so no name was meant to match.
    if unmatched and not all(map(str.isdecimal, by_name)):
        notices.append(
            f"{path.name} has no node named {some(sites[number] for number in unmatched)}, "
            "so those sites take its first free nodes"
        )
    return numbers


def _name_routers(
    graph: "nx.Graph[int]", raw: "nx.Graph[Any]", numbers: Mapping[Any, int], sites: Sequence[str]
) -> None:
    """Gives each router a `name`: its label, followed by its id if the label is already taken."""
    taken = set(sites)
    for node, data in raw.nodes(data=True):
        if numbers[node] >= len(sites):
            name = str(_lower(data).get("label") or _lower(data).get("name") or node).strip()
            name = graph.nodes[numbers[node]]["name"] = f"{name} {node}" if name in taken else name
            taken.add(name)


def _lower(data: Mapping[str, Any]) -> dict[str, Any]:
    return {key.lower(): value for key, value in data.items()}


def _bandwidth(edge: Mapping[str, Any]) -> float | None:
    if "bandwidth" in edge:
        stated = units.rate(edge["bandwidth"])
    elif "linkspeedraw" in edge:  # The Zoo states this in bits a second.
        stated = units.rate(edge["linkspeedraw"]) / 8
    else:
        return None
    if stated < 1 and stated != 0:  # A speed of 0 means that it is not known.
        raise ValueError("its speed is negative, or under a byte a second")
    return stated


def _latency(edge: Mapping[str, Any], raw: "nx.Graph[Any]", a: Any, b: Any) -> float | None:
    """Returns the stated latency, or else the time that light takes in a fibre between the ends."""
    if "latency" in edge:
        if (seconds := units.duration(edge["latency"])) > MAX_SECONDS:
            raise ValueError(f"its latency is over the limit of {MAX_SECONDS:g} s")
        return max(0, seconds)
    with suppress(KeyError):
        (lat_a, lon_a), (lat_b, lon_b) = (
            [math.radians(float(_lower(raw.nodes[node])[key])) for key in ("latitude", "longitude")]
            for node in (a, b)
        )
        cosine = math.sin(lat_a) * math.sin(lat_b)
        cosine += math.cos(lat_a) * math.cos(lat_b) * math.cos(lon_a - lon_b)
        return _EARTH_RADIUS_KM * math.acos(max(-1, min(1, cosine))) / _FIBRE_KM_PER_SECOND
    return None
