"""The mapping of names to figures that a result, a sweep's result and a what-if each have.

The figures are those of the report. They are made on first use, from a copy of the result in a
temporary folder, and each is then kept so that changes to it last.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from peergrid.scenarios.display import Table, as_html
from peergrid.scenarios.errors import InputError, some, unknown
from peergrid.scenarios.report.page import figure as on_page
from peergrid.scenarios.report.page.writing import COMPARED_FIGURES, report_content
from .figure import Figure

Save = Callable[[Path], object]


class UnknownNameError(InputError, KeyError):
    """A wrong name. It is a KeyError too, as `in` and `get` expect of a mapping."""

    __str__ = InputError.__str__  # A KeyError would put the message in quotes.


class Figures(Mapping[str, Figure]):
    """Figures by name. In a notebook's cell, it lists its names."""

    def __init__(
        self,
        make: Callable[[], dict[str, Figure]],
        what: str = "figure",
        make_uncompared: Callable[[], dict[str, Figure]] = dict,
    ) -> None:
        """`make_uncompared` is a quicker way to the figures that need no run under `local`."""
        self._make, self._what, self._make_uncompared = make, what, make_uncompared

    @cached_property
    def _uncompared(self) -> dict[str, Figure]:
        made = self._make_uncompared()
        return {name: figure for name, figure in made.items() if name not in COMPARED_FIGURES}

    @cached_property
    def _all(self) -> dict[str, Figure]:
        # Figures that were handed out already may have been changed, so they stay.
        earlier: dict[str, Figure] = vars(self).setdefault("_uncompared", {})
        return self._make() | earlier

    def __getitem__(self, name: str) -> Figure:
        if name not in COMPARED_FIGURES and name in self._uncompared:
            return self._uncompared[name]
        if name in self._all:
            return self._all[name]
        by_title = {one.title.partition(":")[0].lower(): key for key, one in self._all.items()}
        if self._what == "figure" and (meant := by_title.get(str(name).lower())):
            raise UnknownNameError(f"unknown figure {name!r}: did you mean {meant!r}?")
        raise UnknownNameError(unknown(self._what, name, self._all))

    def __iter__(self) -> Iterator[str]:
        return iter(self._all)

    def __len__(self) -> int:
        return len(self._all)

    def _ipython_key_completions_(self) -> list[str]:
        return list(self)

    def _repr_html_(self) -> str:
        if self._what == "view":
            return as_html([Table(["view"], [[name] for name in self])])
        rows = [
            [name, one.title, str(len(one.views)) if len(one.views) > 1 else ""]
            for name, one in self.items()
        ]
        return as_html([Table(["figure", "title", "views"], rows, labels=2)])

    def __repr__(self) -> str:
        return f"<{self._what.capitalize()}s: {some(self) or 'none'}>"


def figures_of(save: Save, save_uncompared: Save | None = None) -> Figures:
    """Return the figures of the result that `save` writes in a folder."""
    quicker = partial(_make_figures, save_uncompared) if save_uncompared else dict
    return Figures(partial(_make_figures, save), "figure", quicker)


def _make_figures(save: Save) -> dict[str, Figure]:
    with TemporaryDirectory() as folder:
        save(Path(folder))
        figures = report_content(Path(folder)).paper_figures
    return {figure.name: _first_view(figure) for figure in figures}


def _first_view(figure: on_page.Figure) -> Figure:
    by_name: dict[str, Figure] = {}
    views = Figures(by_name.copy, "view")
    for view in figure.views + figure.further:
        name = view.name or figure.name
        # A site may be called "all sites".
        by_name[f"{name} (2)" if name in by_name else name] = Figure(figure, view, views)
    return next(iter(by_name.values()))
