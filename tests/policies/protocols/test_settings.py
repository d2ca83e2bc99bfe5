"""Each key of `[grid]` reaches the one struct that has its default."""

import pytest
from msgspec import structs

from peergrid.policies.model.timebase import MINUTE
from peergrid.policies.protocols.broker import BrokerSettings
from peergrid.policies.protocols.central import CentralSettings
from peergrid.policies.protocols.late import LateSettings
from peergrid.policies.protocols.layers.coallocator import CoallocatorSettings
from peergrid.policies.protocols.layers.mapper import MapperSettings
from peergrid.policies.protocols.layers.rescheduler import ReschedulerSettings
from peergrid.policies.protocols.receiver import ReceiverSettings
from peergrid.policies.protocols.settings import Settings
from peergrid.scenarios.setup.setup import settings_of
from peergrid.scenarios.spec.schema import GridTable

OWN = [
    BrokerSettings,
    CentralSettings,
    CoallocatorSettings,
    LateSettings,
    MapperSettings,
    ReceiverSettings,
    ReschedulerSettings,
]


@pytest.mark.parametrize("key", sorted(GridTable.model_fields.keys() - {"params"}))
def test_a_key_is_a_field_of_exactly_one_struct(key):
    assert sum(key in kind.__struct_fields__ for kind in [Settings, *OWN]) == 1


def test_an_empty_table_gives_the_defaults_of_the_structs():
    settings = settings_of(GridTable())
    assert structs.replace(settings, other_keys={}) == Settings()
    assert [settings.of(kind) for kind in OWN] == [kind() for kind in OWN]


def test_a_stated_key_replaces_only_its_own_default():
    settings = settings_of(GridTable(batch="2m"))
    assert settings.of(MapperSettings) == MapperSettings(batch=2 * MINUTE)
