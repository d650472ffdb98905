"""Whether a target is numbers or classes never hangs on one cell."""

import pandas as pd
import pytest

from geobatch.errors import InputError
from geobatch.training.examples import Target


@pytest.fixture
def read(tmp_path):
    def read(cell, *, spell="{}", **options):
        cells = [spell.format(row % 10) for row in range(100)]
        cells[5] = cell
        pd.DataFrame({"lon": 1, "lat": 2, "y": cells}).to_csv(tmp_path / "t.csv", sep=";")
        return Target(target="y", **options).read(tmp_path / "t.csv")

    return read


@pytest.mark.parametrize("cell", ["5e1", "5E+01"])
def test_an_exponent_is_a_number(read, cell):
    assert read(cell).values[5] == 50


@pytest.mark.parametrize("cell", ["?", "<5", "007", "12E3"])
def test_a_stray_cell_is_named(read, cell):
    with pytest.raises(InputError, match=r"row 6 of the data is '.*`on_invalid`.*`task`"):
        read(cell)
    assert cell in read(cell, task="classes").classes
    assert cell in read(cell, text="y").classes


@pytest.mark.parametrize(("spell", "second"), [("{}", 1), ("{}.5", 1.5), ("{},5", 1.5)])
def test_stray_cells_can_be_left_out(read, spell, second):
    found = read("?", spell=spell, on_invalid="mask")
    assert (found.classes, found.skipped, found.values[1]) == ((), 1, second)


def test_a_number_among_words_is_a_class(read):
    assert "5" in read("5", spell="kind {}").classes


def test_numbers_that_a_frame_holds_as_text():
    frame = pd.DataFrame({"lon": 1, "lat": 2, "label": ["0", "1"] * 20, "y": ["0.5", "1"] * 20})
    assert Target(target="label").read(frame).classes == ("0", "1")
    with pytest.raises(InputError, match="Set `task`"):
        Target(target="y").read(frame)
    assert Target(target="y", task="regression").read(frame).values[0] == 0.5
