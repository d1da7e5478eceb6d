"""A project loses no label, whatever happens to its data, its disk or its process."""

import sqlite3
import subprocess
import sys
import tomllib
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import everyclass
from everyclass import InputError
from everyclass.project import Project, default_folder

ADDING = """
import sys
from everyclass.project import Project
project = Project(sys.argv[1])
for row in range(int(sys.argv[2]), int(sys.argv[3])):
    project.add({row: "mid"}, who=sys.argv[2])
    print(row, flush=True)
"""


def labels_of(project):
    return dict(zip(project.labels["row"], project.labels["label"], strict=True))


def test_a_label_is_superseded_and_never_deleted(bench):
    project, before = bench.start(), bench.data.read_bytes()
    drawn = int(project.next(1)["row"][0])
    project.add({drawn: "common", 17: "mid", 40: "rare"}, who="first")
    project.add({17: " Rare ", 40: None}, who="second")
    found = Project(bench.folder).labels
    assert found[["row", "label", "drawn", "who", "measures"]].to_numpy().tolist() == [
        [drawn, "common", "at random", "first", True],
        [17, "rare", "by hand", "second", False],
    ]
    assert found["when"].is_monotonic_increasing and bench.data.read_bytes() == before
    log = sqlite3.connect(bench.folder / "labels.sqlite").execute("SELECT label FROM entries")
    assert [label for (label,) in log] == ["common", "mid", "rare", "rare", None]


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({1: "mid", 0: "mid"}, "no readable row 0"),
        ({1: "mid", 1201: "mid"}, "from 1 to 1,200"),
        ({1: "mid", "2": "mid"}, "no readable row '2'"),
        ({1: "mid", 2: "rar"}, "Did you mean 'rare'"),
        ({1: "mid", 2: ["mid", "rare"]}, "one text or number"),
        (["mid"], "by row number"),
    ],
)
def test_a_batch_with_a_slip_adds_nothing(bench, labels, message):
    project = bench.start(classes="common,mid,rare")
    with pytest.raises(InputError, match=message):
        project.add(labels)
    assert project.labels.empty


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"objectve": "accuracy"}, "Did you mean 'objective'"),
        ({"require": "recall[rare]>0.9x"}, "recall"),
        ({"budget": 0}, "1 or more"),
        ({"objective": sum}, "keeps its settings in a file"),
        ({"unlabeled": "more.csv"}, "Put all rows into DATA"),
        ({"ignore": "c"}, "no column 'c'"),
    ],
)
def test_bad_settings_start_nothing(bench, keywords, message):
    with pytest.raises(InputError, match=message):
        bench.start(**keywords)
    assert not bench.folder.exists()


def test_only_a_project_or_an_empty_folder_is_opened(bench):
    with pytest.raises(InputError, match="give its data"):
        Project(bench.folder)
    with pytest.raises(InputError, match="exists and is no project"):
        Project(bench.data.parent, bench.data)
    assert default_folder("a/tickets.csv.gz").as_posix() == "a/tickets.everyclass"


def test_labels_follow_rows_that_are_sorted_added_or_removed(bench):
    project = bench.label(bench.start(), 40)
    waiting, gone = project.next(2), project.labels["row"][0]
    more = bench.frame[:300].assign(a=lambda frame: frame["a"] + 9)
    bench.save(pd.concat([bench.frame.drop(gone - 1), more]).sort_values("b"))
    project.add(bench.answers(waiting))  # by the numbers that they were shown with
    for opened in (project, Project(bench.folder)):
        given = labels_of(opened)
        assert len(given) == 41 and given == bench.answers(opened.rows(list(given)))
        assert any("1 labeled row can no longer" in one for one in opened.report["warnings"])
    # The sample must take in its share of the new rows before it goes on.
    assert (project.next(2)["a"] > 6).all()
    bench.save(bench.frame)
    assert len(project.labels) == 42


def test_a_project_moves_with_its_data_and_its_settings_can_be_edited(bench, tmp_path):
    bench.start(budget=50).add({3: "mid"})
    (moved := tmp_path / "elsewhere").mkdir()
    bench.data.rename(moved / "rows.csv")
    settings = bench.folder.rename(moved / "p") / "project.toml"
    assert tomllib.loads(settings.read_text())["data"] == "../rows.csv"
    settings.write_text(settings.read_text().replace("50", "70"))
    assert labels_of(project := Project(moved / "p")) == {3: "mid"}
    assert project.status["budget"] == 70
    bench.save(bench.frame.assign(a=0))
    with pytest.raises(InputError, match="None of the rows"):
        Project(moved / "p", bench.data)


def test_a_frame_is_kept_and_whole_numbers_stay_numbers(bench):
    codes = bench.frame["label"].map({"common": 0, "mid": 1, "rare": 2})
    project = Project(bench.folder, bench.frame[["a", "b"]], learner="discriminant")
    project.add({row: codes[row - 1] for row in project.next(100)["row"]})
    assert set(Project(bench.folder).labels["label"]) == {0, 1, 2}
    with pytest.raises(InputError, match="None of the rows"):
        Project(bench.folder, bench.frame[["a", "b"]] + 1)
    project.add({project.next(1)["row"][0]: "1"})
    assert project.fit().classes == (0, 1, 2)


def test_a_file_with_no_header_and_a_column_named_row(bench, tmp_path):
    bench.frame[["a", "b"]].to_csv(bench.data, index=False, header=False)
    project = bench.start(no_header=True)
    project.add({row: bench.frame["label"][row - 1] for row in project.next(60)["row"]})
    assert (
        len(project.next(5)) == 5 and len(project.fit().predict(bench.data, no_header=True)) == 1200
    )
    numbered = Project(tmp_path / "p", bench.frame.rename(columns={"a": "row"}))
    assert numbered.rows([7])["row"].tolist() == [7]


def test_processes_and_threads_share_a_project_and_a_kill_loses_nothing(bench):
    project = bench.start()
    line = [sys.executable, "-c", ADDING, bench.folder]
    with subprocess.Popen([*line, "100", "1200"], stdout=subprocess.PIPE) as other:
        confirmed = [int(other.stdout.readline())]
        with ThreadPoolExecutor(4) as threads:
            list(threads.map(lambda row: project.add({row: "rare"}), range(1, 41)))
        other.kill()
        confirmed += map(int, other.stdout.read().split())
    expected = dict.fromkeys(range(1, 41), "rare") | dict.fromkeys(confirmed, "mid")
    assert expected.items() <= labels_of(project).items()
    assert labels_of(Project(bench.folder)) == labels_of(project)


def test_a_full_disk_refuses_a_label_and_keeps_the_others(bench):
    resource = pytest.importorskip("resource")
    project, limits = bench.start(), resource.getrlimit(resource.RLIMIT_FSIZE)
    project.add({1: "mid"})
    size = (bench.folder / "labels.sqlite").stat().st_size
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        with pytest.raises(InputError, match="free space"):
            project.add(dict.fromkeys(range(1, 1000), "rare"))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    project.add({2: "rare"})
    assert labels_of(Project(bench.folder)) == {1: "mid", 2: "rare"}


def test_a_sheet_goes_in_once_and_undoes_no_correction(bench, tmp_path):
    rows = everyclass.sample(bench.data, 20, out=(path := tmp_path / "sheet.csv")) + 1
    sheet = pd.read_csv(path)
    sheet.assign(label=list(bench.answers(sheet).values())).to_csv(path, index=False)
    project = bench.start(add_labels=path)
    assert labels_of(project) == bench.answers(sheet)
    assert set(project.labels["drawn"]) == {"in a sheet"} and set(project.labels["who"]) == {
        "sheet.csv"
    }
    project.add({rows[0]: "other"})
    assert project.add_labels(path.rename(tmp_path / "again.csv")) == 0
    assert labels_of(Project(bench.folder))[rows[0]] == "other"


def test_labels_are_written_with_their_rows(bench, tmp_path):
    project, path = bench.start(), tmp_path / "labels.csv"
    project.add({5: "=1+1", 9: "mid"}, who="first")
    project.write_labels(path)
    table = pd.read_csv(path)
    assert list(table) == ["row", "a", "b", "label", "drawn", "who", "when", "measures"]
    assert table["label"].tolist() == ["'=1+1", "mid"] and table["a"][0] == bench.frame["a"][4]
    with pytest.raises(InputError, match="--overwrite"):
        project.write_labels(path)
    with pytest.raises(InputError, match="overwrite the input"):
        project.write_labels(bench.data, overwrite=True)


def test_classes_are_renamed_and_merged_with_the_goal_and_the_data(bench):
    bench.frame.assign(label=bench.frame["label"][:30]).to_csv(bench.data, index=False)
    project = bench.start(classes="common,mid,rare", require="recall[rare]>=0.5")
    project.add({100: "rare", 101: "mid"})
    sizes = project.labels["label"].value_counts()
    project.rename("rare", "odd")
    project.rename("mid", "Odd")
    project.add_class("mid")
    project.add({102: "mid"})
    opened = Project(bench.folder)
    merged = {"common": sizes["common"], "odd": sizes["mid"] + sizes["rare"], "mid": 1}
    assert opened.labels["label"].value_counts().to_dict() == merged
    assert opened.settings["require"] == ["recall[odd]>=0.5"]
    with pytest.raises(InputError, match="not one of the project's classes"):
        opened.add({103: "rare"})
