"""What a model stores of the remarks on its training table quotes no cell."""

import pytest

from everyclass.io.table import Remarks, without_cells


@pytest.mark.parametrize("cell", ["0171 555", "it's (so')", "a \"b\" 'c') \\", "x" * 99, "a\nb"])
def test_a_stored_warning_keeps_the_line_and_loses_the_cell(cell):
    remarks = Remarks("t.csv", "line")
    remarks.flag("column 'x' has strays.", [3, 7], [cell, "other"])
    (warning,) = remarks.new_warnings()
    assert "line 7 ('other')" in warning
    assert without_cells(warning) == "t.csv: column 'x' has strays. See line 3, line 7."
