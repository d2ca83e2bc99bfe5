"""Writes and reads a site's shares as WS-Agreement XML, with one guarantee term for each share.

A share is the percentage of a resource that a site gives to an account. The standard does not
define the content of a term, so the content is in peergrid's own XML namespace.
docs/simulate/agreements.md has the format.
"""

from pathlib import Path
from typing import Any
from xml.etree.ElementTree import (
    Element,
    ParseError,
    SubElement,
    indent,
    register_namespace,
    tostring,
)

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from peergrid.policies.model.shares.division import CEILING, FLOOR, TARGET, parse_shares
from peergrid.scenarios.errors import InputError, unknown
from peergrid.scenarios.spec.agreement import RESOURCES, AgreementTable, SharesTable
from peergrid.scenarios.spec.validation import validated
from .files import read_bytes

WSAG, OURS = "http://schemas.ggf.org/graap/2007/03/ws-agreement", "urn:peergrid:shares:1"
_PREFIXES = {"wsag": WSAG, "pg": OURS}
_KINDS = {"target": TARGET, "floor": FLOOR, "ceiling": CEILING}
_WHEN = ("at", "duration", "every")
_POLICY = ("sla", "epoch", "burst")


def as_xml(site: str, terms: AgreementTable) -> bytes:
    for prefix in _PREFIXES.items():
        register_namespace(*prefix)
    root = Element(f"{{{WSAG}}}Agreement", {f"{{{WSAG}}}AgreementId": site})
    _add(root, "Name").text = site
    context = _add(root, "Context")
    _add(context, "AgreementResponder").text = site
    _add(context, "ServiceProvider").text = "AgreementResponder"
    all_ = _add(_add(root, "Terms"), "All")
    service = _add(all_, "ServiceDescriptionTerm", Name="policy", ServiceName=site)
    SubElement(service, f"{{{OURS}}}Policy", _stated(terms, _POLICY))
    tables: list[tuple[SharesTable, dict[str, str]]] = [(terms, {})]
    tables += [(period, _stated(period, _WHEN)) for period in terms.share_periods or ()]
    for number, (table, when) in enumerate(tables):
        for resource, key in RESOURCES.items():
            for account, share in parse_shares(getattr(table, key) or "").items():
                name = f"{resource} {account} {number}"
                term = _add(all_, "GuaranteeTerm", Name=name, Obligated="ServiceProvider")
                _add(term, "ServiceScope", ServiceName=site)
                if when:
                    SubElement(_add(term, "QualifyingCondition"), f"{{{OURS}}}Period", when)
                target = _add(_add(term, "ServiceLevelObjective"), "KPITarget")
                _add(target, "KPIName").text = resource
                kind = next(word for word, sign in _KINDS.items() if sign == share.kind)
                values = {"account": account, "percent": share.digits, "kind": kind}
                SubElement(_add(target, "CustomServiceLevel"), f"{{{OURS}}}Share", values)
                _add(term, "BusinessValueList")
    indent(root)
    return bytes(tostring(root, "utf-8", xml_declaration=True)) + b"\n"


def read_agreement(path: Path) -> AgreementTable:
    data = read_bytes(path)
    try:
        root = fromstring(data, forbid_dtd=True)
    except DefusedXmlException:
        raise InputError(f"{path}: has a DOCTYPE, which is not read: remove it") from None
    except (ParseError, LookupError, ValueError) as error:
        raise InputError(f"{path}: not valid XML: {error}") from None
    if not root.tag.startswith(f"{{{WSAG}}}"):
        raise InputError(f"{path}: not WS-Agreement: its root is not in the namespace {WSAG}")
    if _all(root, "wsag:OneOrMore") or _all(root, "wsag:ExactlyOne"):
        raise InputError(f"{path}: has a choice of terms: keep those that were agreed, under All")
    periods: dict[tuple[tuple[str, str], ...], dict[str, Any]] = {(): {}}
    for term in _all(root, "wsag:GuaranteeTerm"):
        try:
            when, key, share = _read_term(term)
        except ValueError as error:
            name = term.get(f"{{{WSAG}}}Name") or term.get("Name")
            raise InputError(f"{path}: term {name!r}: {error}") from None
        table = periods.setdefault(tuple(sorted(when.items())), dict(when))
        table[key] = f"{table.get(key, '')},{share}"
    keys = periods.pop(())
    for policy in _all(root, "pg:Policy"):
        keys |= policy.attrib
    keys["share_periods"] = list(periods.values()) or None
    return validated(AgreementTable, keys, str(path))


def _read_term(term: Element) -> tuple[dict[str, str], str, str]:
    """Returns the term's period, the scenario key for its resource, and its share.

    The share is written as the Maui scheduler writes it, such as `atlas=30+`.
    """
    resource = term.findtext(".//wsag:KPIName", "", _PREFIXES).strip().lower()
    shares, periods = _all(term, "pg:Share"), _all(term, "pg:Period")
    if len(shares) != 1:
        raise ValueError(f"its objective should be one Share, of the namespace {OURS}")
    if len(periods) != len(_all(term, "wsag:QualifyingCondition")):
        raise ValueError(f"its condition should be one Period, of the namespace {OURS}")
    if resource not in RESOURCES:
        raise ValueError(unknown("KPIName", resource, RESOURCES))
    share = {"account": "", "percent": "", "kind": "target"} | shares[0].attrib
    if share["kind"] not in _KINDS:
        raise ValueError(unknown("kind", share["kind"], _KINDS))
    text = f"{share['account']}={share['percent']}{_KINDS[share['kind']]}"
    if len(parse_shares(text)) != 1:
        raise ValueError(f"{text!r} is not one share")
    return periods[0].attrib if periods else {}, RESOURCES[resource], text


def _all(within: Element, tag: str) -> list[Element]:
    return within.findall(f".//{tag}", _PREFIXES)


def _add(parent: Element, tag: str, **attributes: str) -> Element:
    named = {f"{{{WSAG}}}{name}": value for name, value in attributes.items()}
    return SubElement(parent, f"{{{WSAG}}}{tag}", named)


def _stated(table: SharesTable, keys: tuple[str, ...]) -> dict[str, str]:
    return {
        k: str(value).removesuffix(".0") for k, value in table if k in keys and value is not None
    }
