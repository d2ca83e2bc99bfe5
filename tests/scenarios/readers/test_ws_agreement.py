import pytest

import peergrid
from peergrid.scenarios.readers.ws_agreement import read_agreement

SITE = """
[[site]]
name = "a/<b>"
nodes = 100
disk = "1GB"
workload = { model = "bag", jobs = 60, runtime = 100, vo = "r&d" }
"""
TERMS = """
sla = "fixed"
shares = "r&d=15.5, cms=10+, ops=5-, cms/higgs=50"
disk_shares = "cms=20"
share_periods = [{ at = 200, duration = 100, every = "1h", shares = "r&d=20" }]
"""


@pytest.fixture
def exported(cli, tmp_path):
    (tmp_path / "keys.toml").write_text(SITE + TERMS)
    assert cli("export", "keys.toml", "--format", "ws-agreement", "--out", "xml")[0] == 0
    return tmp_path / "xml" / "a__b_.xml"


def test_an_exported_agreement_reads_back_to_the_same_terms(exported, tmp_path):
    (tmp_path / "file.toml").write_text(f'{SITE}agreement = "xml/{exported.name}"')
    keys, file = (peergrid.load(tmp_path / name) for name in ("keys.toml", "file.toml"))
    for key, value in read_agreement(exported):
        assert value == getattr(keys.site[0], key)
    starts = peergrid.run(file, engine="inline").jobs["start"].to_list()
    assert starts == [0] * 15 + [100] * 15 + [200] * 20 + [300] * 10


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("?>", '?><!DOCTYPE a [<!ENTITY x "y">]>', "has a DOCTYPE"),
        ("</wsag:Terms>", "", "not valid XML"),
        ("graap", "other", "not WS-Agreement"),
        (">disk<", ">disks<", "did you mean 'disk'"),
        ('percent="15.5"', 'percent="many"', "term 'cpu r&d 0'"),
        ("wsag:All", "wsag:ExactlyOne", "a choice of terms"),
    ],
)
def test_a_bad_agreement_names_its_cause(exported, old, new, message):
    exported.write_text(exported.read_text().replace(old, new))
    with pytest.raises(peergrid.InputError, match=message):
        read_agreement(exported)


def test_an_export_overwrites_nothing(cli, exported):
    exported.write_text("mine")
    code, _, error = cli("export", "keys.toml", "--format", "ws-agreement", "--out", "xml")
    assert (code, "exists" in error, exported.read_text()) == (2, True, "mine")
