"""`everyclass paraphrase`."""

from __future__ import annotations

import logging
from typing import Annotated, Any

import typer

from everyclass.cli import common
from everyclass.cli.use import NoFormulaGuard

log = logging.getLogger("everyclass")


@common.reads_files
def paraphrase(
    data: common.DataPath,
    out: Annotated[str, common.text("Where to write the table.", "FILE")],
    text: Annotated[str | None, common.text("The column of English text.", "COL")] = None,
    translator: Annotated[
        str | None,
        common.text("OUT,BACK or one T5 model: hub names or folders. By default MarianMT.", "NAME"),
    ] = None,
    copies: Annotated[int, typer.Option(help="Paraphrases of each text.", metavar="N", min=1)] = 1,
    seed: Annotated[int, typer.Option(help="Seeds the sampling.", metavar="N")] = 0,
    no_formula_guard: NoFormulaGuard = False,
    **reading: Any,
) -> None:
    """Copy a table, adding a paraphrase of each text.

    Texts are translated into French and back. A run that was stopped goes on from where it was.
    Train with fit --paraphrases paraphrase.
    """
    from everyclass.data import ReadOptions
    from everyclass.data.text_table import TextTable
    from everyclass.data.writing import output_format
    from everyclass.encoders.progress import Progress
    from everyclass.files import check_output
    from everyclass.nn.back_translation import back_translate

    if out != "-":
        check_output(out, [data])
        output_format(out)
    table = TextTable(data, text, ReadOptions(**reading))
    names = [f"paraphrase_{copy + 1}" if copy else "paraphrase" for copy in range(copies)]
    table.check_free(names)
    texts = table.texts()
    log.info(f"Paraphrasing {len(texts):,} rows. If this is stopped, run it again to go on.")
    advance = Progress("the texts", len(texts) * copies, "Paraphrasing")
    columns = {
        name: back_translate(texts, translator, seed=seed, copy=copy, advance=advance)
        for copy, name in enumerate(names)
    }
    table.write(out, columns, not no_formula_guard)
    same = sum(
        new == old != "" for made in columns.values() for new, old in zip(made, texts, strict=True)
    )
    place = "standard output" if out == "-" else out
    log.info(f"Wrote {len(texts):,} rows to {place}. Paraphrases that equal their text: {same:,}.")
