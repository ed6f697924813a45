import pytest

from cells.watch.config_file import cell_of
from colony import Cell, ColonyError
from colony.door.substitution import with_environment


class Labelled(Cell):
    label: str


@pytest.mark.parametrize("text", ["${SET}", "a${EMPTY}", "${EMPTY:-b}", "${UNSET:-}", "$${SET}"])
def test_variables_are_read_as_the_running_colony_reads_them(monkeypatch, text):
    environ = {"SET": "x", "EMPTY": ""}
    monkeypatch.delenv("UNSET", raising=False)
    for name, value in environ.items():
        monkeypatch.setenv(name, value)
    expected, _ = with_environment(text, environ, "")
    assert cell_of(Labelled, "one", {"one": {"label": text}}).label == expected


def test_a_variable_that_is_not_set_is_named(monkeypatch):
    monkeypatch.delenv("UNSET", raising=False)
    with pytest.raises(ColonyError, match="UNSET is not set"):
        cell_of(Labelled, "one", {"one": {"label": "${UNSET}"}})
