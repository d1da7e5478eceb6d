"""The labeling page and the review page, in a real browser."""

import shutil

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import shapes
from playwright.sync_api import sync_playwright
from reading import read_sheet

import everyclass
from everyclass.labeling.sheets import Sheet, write_sheet

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
QUIET = "--disable-gpu --disable-quic --disable-background-networking --disable-component-update"
PHONE = {"viewport": {"width": 360, "height": 640}, "has_touch": True, "is_mobile": True}
QUICK = {"learner": "linear", "encoder": "tfidf"}
AWKWARD = ["</script><b>x</b>", "=A1", "-ve", "'=A1", '"a",\nb', "1234567890123456789", "é漢"]


@pytest.fixture(scope="module")
def browser():
    assert CHROMIUM, "these tests need chromium on PATH"
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=CHROMIUM, args=QUIET.split())


@pytest.fixture
def visit(browser):
    faults = []

    def opened(path, **screen):
        tab = browser.new_page(**screen)
        tab.on("pageerror", lambda error: faults.append(error))
        tab.on("request", lambda one: one.url.startswith("http") and faults.append(one.url))
        tab.goto(path.as_uri())
        return tab

    yield opened
    assert faults == []


def downloaded(tab, folder):
    with tab.expect_download() as waiting:
        tab.click("#download")
    waiting.value.save_as(path := folder / waiting.value.suggested_filename)
    return path


def sheet_of(frame, rows, classes, **more):
    cells = {name: pa.array(frame[name].iloc[rows].tolist()) for name in frame if name != "label"}
    return Sheet({"row": pa.array(np.array(rows) + 1)} | cells, "label", classes, **more)


def test_from_the_first_key_to_the_refit(visit, tmp_path):
    data, rows = shapes.texts(), [30, 70, 31, 71, 32]
    guesses = np.zeros(5, int), np.tile([0.8, 0.2], (5, 1))
    sheet = sheet_of(data, rows, ("billing", "shipping"), guesses=guesses)
    write_sheet(tmp_path / "batch.html", sheet, None)
    tab = visit(tmp_path / "batch.html")
    assert tab.inner_text(".text") == data["text"][30] and "80%" not in tab.inner_text("body")
    assert tab.is_hidden("#end")
    tab.keyboard.press("?")
    assert tab.inner_text("#guess") == "The model says billing, at 80%."
    for key in ("1", "1", "ArrowLeft", "2", "ArrowRight"):
        tab.keyboard.press(key)
    tab.reload()
    assert tab.inner_text("#progress") == "2 of 5 labeled, 1 skipped" and tab.is_hidden("#guess")
    tab.keyboard.type("/SHIP\n/shopping\n")
    tab.click("#again")
    assert tab.inner_text(".text") == data["text"][31]
    tab.keyboard.press("3")
    assert tab.inner_text("#progress") == "5 of 5 labeled" and tab.is_hidden("#again")

    report = everyclass.fit(data, add_labels=downloaded(tab, tmp_path), **QUICK).report
    assert report["training"]["labels"] == {"billing": 31, "shipping": 12, "shopping": 2}


def test_cells_stay_text_and_come_back_as_they_were(visit, tmp_path):
    data, own = pd.DataFrame({"note": AWKWARD}), {"everyclass_chance": [1 / 3] * 7}
    write_sheet(tmp_path / "s.html", sheet_of(data, range(7), AWKWARD, carried=own))
    tab = visit(tmp_path / "s.html")
    for key, cell in enumerate(AWKWARD, 1):
        assert tab.text_content(".text") == cell and not tab.locator("b").count()
        tab.keyboard.press(str(key))
    path = downloaded(tab, tmp_path)
    assert '"=A1"' not in path.read_text(encoding="utf-8")
    chunk = read_sheet(path, ["note", "label"], "label").first_chunk
    _, notes, labels, chances = (column.to_pylist() for column in chunk.columns)
    assert notes == labels == AWKWARD and list(map(float, chances)) == own["everyclass_chance"]


def test_images_and_many_classes_on_a_phone(visit, tmp_path):
    data, classes = shapes.images(), [f"a class with the number {n}" for n in range(150)]
    write_sheet(tmp_path / "s.html", sheet_of(data, [40, 41], classes))
    tab = visit(tmp_path / "s.html", **PHONE)
    assert tab.evaluate("document.querySelector('img').naturalWidth") == 16
    size = "[document.documentElement.scrollWidth, document.documentElement.scrollHeight]"
    assert tab.evaluate(size) == [360, 640]
    assert tab.eval_on_selector("#card", "one => one.scrollHeight == one.clientHeight")
    tab.fill("#search", "149")
    tab.locator("#classes button").first.tap()
    tab.tap("#skip")
    _, images, labels = read_sheet(
        downloaded(tab, tmp_path), ["image"], "label"
    ).first_chunk.columns
    assert images.to_pylist() == list(data["image"][40:42])
    assert labels.to_pylist() == [classes[149], None]


def test_a_label_is_corrected_on_the_review_page(visit, tmp_path):
    data = shapes.texts()
    data.loc[3, "label"] = "shipping"
    everyclass.fit(data, **QUICK).review(data, 10, out=tmp_path / "review.html")
    tab = visit(tmp_path / "review.html", **PHONE)
    assert tab.locator("td").all_inner_texts()[:2] == ["shipping", "billing"]
    assert tab.locator(".text").first.inner_text() == data["text"][3]
    assert tab.evaluate("document.documentElement.scrollWidth") == 360
    tab.get_by_text("Change to").first.tap()
    tab.reload()
    assert tab.inner_text("#progress") == "1 corrected"
    report = everyclass.fit(data, add_labels=downloaded(tab, tmp_path), **QUICK).report
    assert report["training"]["labels"] == {"billing": 30, "shipping": 10}
    assert report["corrected"]["accuracy"]["value"] > report["accuracy"]["value"]
