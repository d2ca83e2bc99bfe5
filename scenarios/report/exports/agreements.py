"""A WS-Agreement file for each site that has shares."""

from pathlib import Path

from peergrid.scenarios.errors import InputError
from peergrid.scenarios.readers.ws_agreement import as_xml
from peergrid.scenarios.results.folder import SCENARIO_FILE
from peergrid.scenarios.setup.agreements import has_shares, terms_of
from peergrid.scenarios.spec.loading import load


def agreement_files(source: Path) -> dict[str, bytes]:
    scenario = load(source / SCENARIO_FILE if source.is_dir() else source)
    sites = {site.name: terms_of(site) for site in scenario.site}
    files = {name: as_xml(name, terms) for name, terms in sites.items() if has_shares(terms)}
    if not files:
        raise InputError(f"{source}: no site has shares, so there is no agreement to export")
    return files
