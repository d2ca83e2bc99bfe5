import pytest
from hypothesis import given
from hypothesis import strategies as st

from peergrid.scenarios.readers.host_names import expand, fold, natural


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("", ""),
        ("n[08-11]", "n08 n09 n10 n11"),
        ("n[9-10],login", "n9 n10 login"),
        ("z2,a[3,1-2] b", "z2 a3 a1 a2 b"),
        ("r[1-2]n[01,03]-ib.lab", "r1n01-ib.lab r1n03-ib.lab r2n01-ib.lab r2n03-ib.lab"),
        ("[7-8]", "7 8"),
    ],
)
def test_names_keep_their_order_and_padding(text, names):
    assert expand(text) == names.split()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("n[1-3", "bracket"),
        ("n[[1]]", "bracket"),
        ("n[]", "no number"),
        ("n[a-c]", "no number"),
        ("n[3-1]", "backwards"),
        ("n[1-99999999999999]", "limit"),
        ("a[1-9999]b[1-9999]", "limit"),
        ("n" * 300 + "[1-999999]", "characters"),
    ],
)
def test_a_bad_list_is_refused_with_its_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        expand(text)


def test_names_in_natural_order_fold_into_ranges():
    names = sorted(["n10", "g02", "n9", "login", "g01", "n12"], key=natural)
    assert fold(names) == "g[01-02],login,n[9-10,12]"


@given(st.lists(st.text("n-0019", min_size=1, max_size=4)))
def test_folding_loses_nothing(names):
    assert expand(fold(names)) == names
