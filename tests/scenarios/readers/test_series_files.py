"""Files of time and value, laid out as downloads and spreadsheets have them."""

import pytest

from peergrid import InputError
from peergrid.scenarios.readers.series import read_series
from peergrid.scenarios.spec.energy import SeriesFile

MARCH_13 = 1710288000  # in 2024


@pytest.fixture
def read(write):
    return lambda text, key="carbon", **keys: read_series(
        SeriesFile(file=write(text), **keys), key, None
    )


@pytest.mark.parametrize(
    "text",
    [
        "0,100\n3600,250.5\n",
        "\ufefftime;value\r\n0;100\r\n1h;250,5\r\n;\r\n",
        "Made up\n\nhour\tcarbon\n0\t100\n1\t250.5\nTotal\t350.5\nSource: nobody\n",
        "# time,value\n01:00,250.5\n00:00,100\n",
        "value,time\n100,0\n250.5,60m\n",
        "time,kg CO2e/kWh\n0,0.1\n3600,0.2505\n",
        "end time,value\n1h,100\n2h,250.5\n",
    ],
)
def test_times_on_the_scenarios_clock(read, text):
    rows = read(text)
    assert (list(rows.times), rows.end, rows.is_dated) == ([0, 3600], 7200, False)
    assert list(rows.values) == pytest.approx([100, 250.5])


@pytest.mark.parametrize(
    "text",
    [
        "DATETIME,GAS,CARBON_INTENSITY,LOW_CARBON\n2024-03-13T00:00:00,1,100,2\n"
        "2024-03-13T01:00:00,1,250,2\n",
        "from,to,actual\n2024-03-13T00:00Z,2024-03-13T01:00Z,100\n"
        "2024-03-13T01:00Z,2024-03-13T02:00Z,250\n",
        '"MTU (CET/CEST)","Value","Zone"\n"13.03.2024 01:00 - 13.03.2024 02:00","100",""\n'
        '"13.03.2024 02:00 - 13.03.2024 03:00","250",""\n',
        "Région;Date;Heure;Taux de CO2 (g/kWh)\nx;2024-03-13;00:00;100\nx;2024-03-13;01:00;250\n",
        "time;g\n13 Mar 2024;100\nMarch 13, 2024 1:00 AM;250\n",
        "when,g\n3/13/24 12:00 AM,100\n3/13/24 1:00 AM,250\n",
        "time,g\n2024-03-12 24:00,100\n2024-03-12 20:00:00-05:00,250\n",
        f"time,g\n{MARCH_13},100\n{MARCH_13 + 3600},250\n",
    ],
)
def test_dates(read, text):
    rows = read(text)
    assert (list(rows.times), rows.is_dated) == ([MARCH_13, MARCH_13 + 3600], True)
    assert list(rows.values) == [100, 250]


def test_the_hour_that_clocks_repeat(read):
    text = "".join(f"2024-10-27 0{hour}:00,{n}\n" for n, hour in enumerate((1, 2, 2, 3)))
    rows = read(text, timezone="Europe/Berlin")
    assert list(rows.times - rows.times[0]) == [0, 3600, 7200, 10800]
    with pytest.raises(InputError, match=r"line 3: a second value .* timezone"):
        read(text)


def test_keys_settle_what_a_file_leaves_open(read):
    text = "date,intensity (direct),intensity (LCA)\n01/02/2024,1,2\n02/02/2024,,\n"
    with pytest.raises(InputError, match=r'column = "intensity \(direct\)"'):
        read(text)
    with pytest.raises(InputError, match="day or the month first"):
        read(text, column="LCA")
    rows = read(text, column="LCA", day_first=True, scale=10)
    assert (list(rows.times), list(rows.values)) == ([MARCH_13 - 41 * 86400], [20])
    assert "1 of its rows have no value" in rows.notices[0]
    assert "of a CPU-second" in read("t,EUR/MWh\n0,-5\n", "price").notices[0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no rows"),
        ("time,value\n0,1\nsoon,2\n", "line 3: 'soon' is not a duration"),
        ("time,value\n0,1\n5,lots\n", "line 3: 'lots' is not a number"),
        ("time,value\n0,about 1\n5,2\n", "line 2: 'about 1' is not a number"),
        ("time;value\n0;1\n3.600;2\n", "line 3: '3.600' could have thousands"),
        ("time,value\n0,-1\n", "line 2: a carbon of -1"),
        ("time,value\n0,1,5\n", "line 2: has 3 cells"),
        ("time,value\n45364.5,1\n", "format it as a date"),
        ("2024-01-01,1\n2024-02-30,2\n", "line 2: '2024-02-30' is not a date"),
    ],
)
def test_bad_files(read, text, cause):
    with pytest.raises(InputError, match=cause):
        read(text)
