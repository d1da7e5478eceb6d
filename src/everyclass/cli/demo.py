"""`everyclass demo`: ordinary training beside CSST, on data that ships with scikit-learn."""

from __future__ import annotations

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from everyclass.cli import common
from everyclass.cli.common import text

if TYPE_CHECKING:
    import pandas as pd

_FOLDER = "everyclass-demo"
_TEST_ROWS, _HEAD_LABELS, _IMBALANCE = 50, 40, 10


def demo(
    out: Annotated[
        str | None, text(f"The folder for the model; by default {_FOLDER}.", "DIR")
    ] = None,
    overwrite: common.Overwrite = False,
) -> None:
    """See the method at work on handwritten digits. Needs no download."""
    from everyclass import api
    from everyclass.io.files import replacing_file
    from everyclass.model.folder import check_destination
    from everyclass.report import terminal

    out = out or _free_folder()
    check_destination(out, overwrite)
    train, test = long_tailed_digits()
    labels = train["label"].value_counts()
    print(
        f"Handwritten digits: {labels.sum()} labels, from {labels.max()} of the commonest digit to "
        f"{labels.min()} of the rarest, and {train['label'].isna().sum()} unlabeled rows.",
        flush=True,
    )
    logging.getLogger("everyclass").setLevel(logging.ERROR)
    # Forests, so that the demo runs where PyTorch is not installed.
    models = [api.fit(train, method=m, learner="forest", progress=True) for m in ("erm", "csst")]
    models[1].save(out, overwrite=overwrite)
    sample = Path(out) / "digits.csv"
    if not sample.exists():
        with replacing_file(sample) as temporary:
            test.to_csv(temporary, index=False)
    print(f"\nRecall on {len(test)} other rows, with 95% intervals:\n")
    terminal.console().print(_side_by_side(labels, [model.evaluate(test) for model in models]))
    print(f"\nThe CSST model is in {out}. Try:\n  everyclass evaluate {out} {sample}")


def _free_folder() -> str:
    names = (_FOLDER if number == 1 else f"{_FOLDER}-{number}" for number in range(1, 10**6))
    return next(name for name in names if not Path(name).exists())


def long_tailed_digits() -> tuple[pd.DataFrame, pd.DataFrame]:
    """Labels fall tenfold from 0 to 9. All other training rows are unlabeled."""
    from sklearn.datasets import load_digits

    digits = load_digits(as_frame=True).frame.sample(frac=1, random_state=0)
    digit = digits.pop("target")
    digits["label"], turn = digit.astype(str), digit.groupby(digit).cumcount() - _TEST_ROWS
    is_labeled = turn < (_HEAD_LABELS * _IMBALANCE ** (-digit / 9)).round()
    return digits.assign(label=digits["label"].where(is_labeled))[turn >= 0], digits[turn < 0]


def _side_by_side(labels: pd.Series, records: list[Any]) -> Any:
    from everyclass.report.terminal import figure, number, table

    made = table("digit", "labels", "ordinary training", "CSST")
    for name in records[0]["classes"]:
        entries = (record["per_class"][name] for record in records)
        recalls = (number(entry["recall"], entry["recall_interval"]) for entry in entries)
        made.add_row(name, str(labels[name]), *recalls)
    made.add_section()
    for title, key in (("worst", "objective"), ("mean", "mean_recall")):
        made.add_row(title, "", *(figure(record[key]) for record in records), style="bold")
    return made
