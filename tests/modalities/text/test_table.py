import csv
from pathlib import Path

import pandas as pd
import pytest
from typer.testing import CliRunner

from everyclass import InputError
from everyclass.cli import app

CAT, FILM = "The cat sleeps.", "A good film."


@pytest.fixture
def paraphrase(tiny_marian, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def command(*arguments):
        line = ["paraphrase", *arguments, "--translator", tiny_marian]
        result = CliRunner().invoke(app, line, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return result.stdout

    return command


@pytest.mark.parametrize("separator", [",", ";"])
def test_every_row_and_cell_is_kept(paraphrase, ways_back, separator):
    rows = [
        ["id", "text", "price", "label"],
        ["007", CAT, "1,50", "NA"],
        ["008", "", "=1+1", ""],
        ["", "", "", ""],
        ["009", FILM, ' "a"\nb', "-1"],
    ]
    with Path("in.csv").open("w", newline="") as stream:
        csv.writer(stream, delimiter=separator).writerows(rows)
    paraphrase("in.csv", "--out", "guarded.csv")
    assert "'=1+1" in Path("guarded.csv").read_text()
    paraphrase("in.csv", "--out", "out.csv", "--copies", "2", "--no-formula-guard")
    with Path("out.csv").open(newline="") as stream:
        written = list(csv.reader(stream, delimiter=separator))
    assert [row[:4] for row in written] == rows
    assert written[0][4:] == ["paraphrase", "paraphrase_2"]
    assert set(written[1][4:]) <= ways_back[CAT] and set(written[4][4:]) <= ways_back[FILM]
    assert written[2][4:] == written[3][4:] == ["", ""]


def test_other_formats_keep_their_types(paraphrase, ways_back):
    frame = pd.DataFrame({"n": range(4), "text": list(ways_back), "tags": [["a"], [], ["b"], []]})
    frame.to_parquet("in.parquet")
    paraphrase("in.parquet", "--out", "out.parquet")
    written = pd.read_parquet("out.parquet")
    pd.testing.assert_frame_equal(written.iloc[:, :3], pd.read_parquet("in.parquet"))
    paraphrase("in.parquet", "--out", "out.jsonl.gz")
    assert list(pd.read_json("out.jsonl.gz", lines=True).paraphrase) == list(written.paraphrase)
    assert paraphrase("in.parquet", "--out", "-").startswith("n,text,tags,paraphrase\n")


def test_a_folder_of_texts_becomes_a_table(paraphrase, ways_back):
    for label, text in {"pets": CAT, "films": FILM}.items():
        Path("texts", label).mkdir(parents=True)
        Path("texts", label, "1.txt").write_text(text)
    paraphrase("texts", "--out", "out.csv")
    written = pd.read_csv("out.csv").set_index("label")
    assert written.paraphrase["pets"] in ways_back[CAT]


@pytest.mark.parametrize(
    ("content", "arguments", "cause"),
    [
        (f"text\n{CAT}\n", ["--out", "in.csv"], "would overwrite the input"),
        (f"text\n{CAT}\n", ["--out", "out.xls"], "use .csv"),
        (f"text\n{CAT}\n", ["--text", "txet"], "Did you mean 'text'"),
        (f"text,paraphrase\n{CAT},x\n", ["--text", "text"], "already has a column"),
        ("a,b\n1,2\n3,4\n", [], "no column that looks like text"),
        ("a,b\nit is a cat,it is a dog\n", [], "has the text columns 'a', 'b'"),
        ("text,label\n", [], "no rows"),
    ],
)
def test_bad_input_writes_nothing(paraphrase, content, arguments, cause):
    Path("in.csv").write_text(content)
    with pytest.raises(InputError, match=cause):
        paraphrase("in.csv", "--out", "out.csv", *arguments)
    assert [path.name for path in Path().iterdir()] == ["in.csv"]
    assert Path("in.csv").read_text() == content
