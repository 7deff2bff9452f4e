"""The preview page, in real Chromium."""

import json
import shutil

import numpy as np
import pytest
from click.testing import CliRunner

import shardkit
from shardkit._cli import main
from shardkit.builders import build
from shardkit.builders._demo import make_videos
from tests.support.datasets import every_kind

HOSTILE = "<img src=x onerror=document.title=1>"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not shutil.which("chromium"):
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=QUIET)


def preview(dataset, *arguments):
    out = dataset.with_suffix(".html")
    result = CliRunner().invoke(main, ["preview", str(dataset), "-o", str(out), *arguments])
    assert result.exit_code == 0, result.output
    return out


def visit(browser, path):
    page, trouble = browser.new_page(), []
    page.on("request", lambda request: request.url.startswith(("data:", "file:")) or trouble.append(request.url))
    page.on("console", lambda message: trouble.append(message.text))
    page.on("pageerror", trouble.append)
    page.goto(path.as_uri())
    assert trouble == []
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    return page


@pytest.fixture(scope="module")
def reserve(tmp_path_factory):
    folder = tmp_path_factory.mktemp("preview")
    make_videos(folder / "made", count=3, seconds=22)
    (folder / "videos").mkdir()
    (folder / "made/animals-02.mp4").rename(folder / "videos" / f"{HOSTILE}.mp4")
    transcript = json.loads((folder / "made/animals-02.json").read_text())
    transcript["segments"][0]["words"][2]["word"] = ' a&b"c>'
    (folder / "videos" / f"{HOSTILE}.json").write_text(json.dumps(transcript))
    (folder / "videos" / f"{HOSTILE}.info.json").write_text(json.dumps({"id": "x", "title": "</p><script>1</script>"}))
    (folder / "videos/broken.mp4").write_text("no video")
    build([folder / "videos"], folder / "d", settings={"num_segments": 4, "output_grid": [2, 3]}, views=3, workers=0)
    return folder / "d"


def test_names_and_captions_stay_text(browser, reserve):
    page = visit(browser, preview(reserve))
    text = page.inner_text("body")
    assert f"{HOSTILE}.mp4" in text and 'a&b"c>' in text and "<script>1</script>" in text
    assert (page.locator("script").count(), page.locator("img").count()) == (1, 8)
    assert page.title() == "d: shardkit preview"
    for heading in ("Bytes by field", "Lengths", "Masked span lengths", "Padding", "Dropped"):
        assert heading in text
    assert "inputs: " in page.locator(".card", has_text="Dropped").inner_text()


def test_words_and_cuts_lie_on_the_spectrograms_time_axis(browser, reserve):
    ds, page = shardkit.open(reserve), visit(browser, preview(reserve, "--rows", "0"))
    for index, segment in enumerate(ds.describe(0)["segments"]):
        shown = page.locator(".segment").nth(index)
        mel = shown.locator(".mel img").bounding_box()

        def shares(elements, mel=mel):
            return [(element.bounding_box()["x"] - mel["x"]) / mel["width"] for element in elements.all()]

        starts = [(word["start_s"] - segment["start_s"]) / (5 * segment["speed"]) for word in segment["words"]]
        np.testing.assert_allclose(shares(shown.locator(".word")), np.clip(starts, 0, 1), atol=0.006)
        np.testing.assert_allclose(shares(shown.locator(".cut:visible")), ds[0]["audio_start"][index] / 188, atol=0.002)


def test_stepping_shows_each_views_targets(browser, reserve):
    from tokenizers import Tokenizer

    ds, page = shardkit.open(reserve), visit(browser, preview(reserve))
    tokenizer = Tokenizer.from_str(ds.asset("tokenizer.json").decode())
    for view, move in [(1, "#next"), (2, "ArrowRight"), (0, "#next"), (2, "#previous")]:
        page.click(move) if move.startswith("#") else page.keyboard.press(move)
        spans = ds.finish(ds.get(0, view))["text_spans"][:3]
        expected = [tokenizer.decode(span[span > 0].tolist()).strip() or "(empty)" for span in spans]
        assert page.locator(".tokens mark.text2audio:visible").all_inner_texts() == expected
        assert page.locator(".masks mark.text2audio:visible").all_inner_texts() == expected
        assert page.input_value("#view") == f"view {view}"


def test_other_recipes_show_their_keys(browser, tmp_path):
    (tmp_path / "text.txt").write_text(f"{HOSTILE} the cat sat on the mat, and the dog sat on the log\n" * 5)
    build([tmp_path / "text.txt"], tmp_path / "mlm", recipe="mlm", views=2, workers=0)
    ds, page = shardkit.open(tmp_path / "mlm"), visit(browser, preview(tmp_path / "mlm", "--rows", "1"))
    assert page.locator("img").count() == 0
    assert "[CLS]" in page.inner_text(".row") and "sat on" in page.inner_text(".row")
    assert f"src {[ds.settings['seq_length']]} int64" in page.inner_text(".row")

    every_kind(tmp_path / "written")
    page = visit(browser, preview(tmp_path / "written"))
    assert page.locator(".row").count() == 6 and "shown as stored" in page.inner_text("header")


@pytest.mark.parametrize("rows", ["7", "-1", "a,b", ""])
def test_wrong_rows_are_wrong_usage(reserve, tmp_path, rows):
    result = CliRunner().invoke(main, ["preview", str(reserve), "-o", str(tmp_path / "p.html"), f"--rows={rows}"])
    assert result.exit_code == 2 and "from 0 to 0" in result.output
    assert not (tmp_path / "p.html").exists()
