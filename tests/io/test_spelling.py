"""A number or a date that can be read two ways is settled by evidence, or stops the reading."""

import pandas as pd
import pytest
from reading import read_training

from everyclass.data.scoring import read_batches
from everyclass.errors import InputError
from everyclass.settings import ReadOptions


def table(write, separator, *cells):
    rows = [f"{cell}{separator}{'ab'[at % 2]}" for at, cell in enumerate(cells)]
    return write("\n".join([f"x{separator}label", *rows]))


def values(source, **options):
    return read_training(source, options=ReadOptions(**options))[1].inputs[:, 0].tolist()


@pytest.mark.parametrize("separator", ";\t,|")
def test_a_point_before_three_digits_beside_a_whole_number_stops(write, separator):
    path = table(write, separator, "980", "1.250")
    with pytest.raises(InputError, match=r"line 3: '1.250'.* 1.25 or 1250.*point.*comma"):
        values(path)
    assert values(path, decimal="comma") == [980, 1250]
    assert values(path, decimal="point") == [980, 1.25]


def test_it_stops_with_a_currency_in_a_frame_and_alone_between_semicolons(write):
    frame = pd.DataFrame({"x": ["980 €", "1.250 €"], "label": ["a", "b"]})
    for source in (frame, table(write, ";", "1.125", "2.375")):
        with pytest.raises(InputError, match="--decimal"):
            values(source)


@pytest.mark.parametrize(
    ("separator", "cells", "expected"),
    [
        (",", ["1.250", "980.000"], [1.25, 980]),
        ("\t", ["1.125", "980"], [1.125, 980]),
        (";", ["1.250", "980", "0.5"], [1.25, 980, 0.5]),
        (";", ["1.250", "980", "1.250.000"], [1250, 980, 1_250_000]),
        (",", ['"1,250"', "980"], [1250, 980]),
    ],
)
def test_what_the_cells_settle_needs_no_flag(write, separator, cells, expected):
    assert values(table(write, separator, *cells)) == expected


def test_training_settles_a_later_file_unless_that_speaks_against_it(write):
    def predicted(plan, separator, *cells):
        return next(read_batches(table(write, separator, *cells), plan)).rows.inputs[:, 0].tolist()

    with_point, with_comma = (read_training(table(write, ";", x, "7"))[0] for x in ("0.5", "0,5"))
    assert predicted(with_comma, "\t", "1.125") == [1125]
    assert predicted(with_point, ";", "1.125") == [1.125]
    for cells in (["1.250", "980"], ["1,125"]):
        with pytest.raises(InputError, match="--decimal"):
            predicted(with_point, ";", *cells)


def test_dates_in_both_orders_stop(write):
    path = table(write, ",", *["31/01/2024", "01/30/2024", "01/02/2024"] * 2)
    with pytest.raises(InputError, match=r"dates in both orders.*--date-order"):
        values(path)
    _, data = read_training(path, options=ReadOptions(date_order="dmy"))
    assert "line 3 ('01/30/2024')" in data.warnings[0]
