"""The preview page, in real Chromium."""

import json
import re
import shutil
from itertools import combinations

import av
import numpy as np
import pytest
from click.testing import CliRunner

import shardkit
from shardkit._cli import main
from shardkit.builders import build
from shardkit.builders._demo import PITCHES_HZ, WORD_S, WORDS, make_videos
from tests.release.test_preview_kinds import images
from tests.release.test_preview_sound import pitches, sounds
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


def run(dataset, *arguments):
    out = dataset.with_suffix(".html")
    return CliRunner().invoke(main, ["preview", str(dataset), "-o", str(out), *map(str, arguments)])


def preview(dataset, *arguments):
    result = run(dataset, *arguments)
    assert result.exit_code == 0, result.output
    return dataset.with_suffix(".html")


def visit(browser, path):
    for earlier in browser.contexts:
        earlier.close()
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


def transcript(words):
    timed = [{"word": f" {text}", "start": start_s, "end": end_s} for text, start_s, end_s in words]
    whole = {"start": timed[0]["start"], "end": timed[-1]["end"], "text": "".join(word["word"] for word in timed)}
    return json.dumps({"segments": [whole | {"words": timed}]})


@pytest.fixture(scope="module")
def uneven(reserve):
    """A cut of a video in which a word is said every second, and then 12 long ones a second."""
    folder = reserve.parent / "uneven"
    folder.mkdir()
    shutil.copy(reserve.parent / f"videos/{HOSTILE}.mp4", folder / "talk.mp4")
    slow = [("slow", 3 + second, 3.4 + second) for second in range(9)]
    fast = [(f"{'W' * (n % 14)}ord{'s' * 300 * (n == 9)}", 13 + n / 12, 13.08 + n / 12) for n in range(80)]
    (folder / "talk.json").write_text(transcript(slow + fast))
    (folder / "cuts.csv").write_text("path,start,end\ntalk.mp4,3,22\n")
    settings = {"num_segments": 2, "num_segment_groups": 1, "output_grid": [2, 3]}
    build([folder / "cuts.csv"], folder / "d", settings=settings, views=1, workers=0)
    return folder / "d"


def test_words_never_overprint(browser, uneven):
    page = visit(browser, preview(uneven))
    said = [word["text"] for segment in shardkit.open(uneven).describe(0)["segments"] for word in segment["words"]]
    assert page.locator(".word").all_inner_texts() == said and len(said) > 50
    for width in (1280, 2400, 500):
        page.set_viewport_size({"width": width, "height": 700})
        page.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
        for lane in page.locator(".words").all():
            whole, *boxes = lane.evaluate(
                "box => [box, ...box.querySelectorAll('bdi')].map(each => each.getBoundingClientRect().toJSON())"
            )
            for box in boxes:
                assert whole["left"] - 1 <= box["left"] < box["right"] <= whole["right"] + 1
                assert whole["top"] <= box["top"] < box["bottom"] <= whole["bottom"]
            for a, b in combinations(boxes, 2):
                is_beside = a["right"] <= b["left"] or b["right"] <= a["left"]
                assert is_beside or a["bottom"] <= b["top"] or b["bottom"] <= a["top"]


def test_a_segment_is_heard_from_its_cut_and_at_its_speed(browser, reserve, uneven):
    path, segments = (
        preview(uneven, "--inputs", uneven.parent / "cuts.csv"),
        shardkit.open(uneven).describe(0)["segments"],
    )
    assert [segment["speed"] for segment in segments] == [2, 1]
    tones = [
        WORDS.index(word) for word in json.loads((reserve.parent / "made/animals-02.json").read_text())["text"].split()
    ]
    for segment, (samples, rate) in zip(segments, sounds(path.read_text()), strict=True):
        assert len(samples) / rate == pytest.approx(5 * segment["speed"], abs=0.05)
        first = int(np.ceil((3 + segment["start_s"]) / WORD_S))
        heard = pitches(samples[round((first * WORD_S - 3 - segment["start_s"]) * rate) :], rate, WORD_S)[:10]
        np.testing.assert_allclose(heard, PITCHES_HZ[tones[first : first + 10]], atol=3)
    page = visit(browser, path)
    page.locator(".player button").first.click()
    page.locator(".track.playing").wait_for()
    assert page.evaluate("document.querySelector('audio').playbackRate") == 2
    page.locator(".track").last.click()
    assert page.evaluate("[...document.querySelectorAll('audio')].map(sound => sound.paused)") == [True, False]
    assert page.evaluate("document.querySelectorAll('audio')[1].currentTime") > 2.4


@pytest.mark.parametrize("fix_sync", [False, None])
def test_a_videos_offset_is_shown(tmp_path, fix_sync):
    rng = np.random.default_rng(0)
    edges = np.cumsum(rng.uniform(0.15, 0.7, 80)).round(2).reshape(-1, 2)
    time_s = np.arange(round(edges.max() + 3) * 16000) / 16000
    is_said = np.searchsorted(edges.ravel(), time_s) % 2
    with av.open(str(tmp_path / "talk.mkv"), "w") as out:
        video, audio = (
            out.add_stream("mpeg4", rate=1, width=32, height=32),
            out.add_stream("flac", 16000, layout="mono"),
        )
        sound = av.AudioFrame.from_ndarray(
            (rng.normal(0, 3000, len(time_s)) * is_said).astype("int16")[None], "s16", "mono"
        )
        sound.sample_rate, sound.pts = 16000, 0
        frames = (av.VideoFrame.from_ndarray(np.zeros((32, 32, 3), np.uint8)) for _ in time_s[::16000])
        out.mux([packet for frame in (*frames, None) for packet in video.encode(frame)])
        out.mux(audio.encode(sound) + audio.encode(None))
    (tmp_path / "talk.json").write_text(transcript(("word", start + 1.2, end + 1.2) for start, end in edges.tolist()))
    settings = {"num_segments": 2, "num_segment_groups": 1, "output_grid": [2, 3], "fix_sync": fix_sync}
    build([tmp_path / "talk.mkv"], tmp_path / "d", settings=settings, views=1, workers=0)
    html = preview(tmp_path / "d", "--where", "sync_offset_s > 0.5").read_text()
    said = (
        "were 1.20 s after their sound, and were moved"
        if fix_sync is None
        else "are 1.20 s after their sound; --set fix_sync"
    )
    assert f"the words {said}" in html and "always 1.2 s" in html


@pytest.fixture(scope="module")
def numbers(tmp_path_factory):
    path = tmp_path_factory.mktemp("numbers") / "d"
    with shardkit.Writer(path, fields=[shardkit.Field("x", "int32", (None,))]) as writer:
        for row in range(40):
            writer.add({"x": [0] * (10 if row < 30 else 20)}, origin={"source": HOSTILE, HOSTILE: HOSTILE, "n": row})
    return path


def test_a_histograms_bars_stand_at_their_values_on_its_axes(browser, numbers):
    page = visit(browser, preview(numbers))
    assert page.locator(".scale span").all_inner_texts() == ["30 rows", "0"]
    for value, count in ((10, 30), (20, 10)):
        bar = page.locator(f".histogram i[title^='{count} rows']").bounding_box()
        tick = page.locator(".axis span", has_text=str(value)).bounding_box()
        assert bar["x"] + bar["width"] / 2 == pytest.approx(tick["x"] + tick["width"] / 2, abs=2)
        assert bar["height"] == pytest.approx(page.locator(".histogram").bounding_box()["height"] * count / 30, abs=1.5)


def test_where_chooses_the_rows_and_the_sample(browser, numbers):
    condition = f"n >= 37 AND source = '{HOSTILE}'"
    page = visit(browser, preview(numbers, "--where", condition))
    assert page.locator("h2").all_inner_texts() == ["Row 37", "Row 38", "Row 39"]
    assert f"{condition} holds for 3 of 40 rows" in page.inner_text(".notes") and page.locator("img").count() == 0
    assert "Lengths, in 3 rows\nx always 20" in page.inner_text(".cards")
    assert page.inner_text(".origin").count(HOSTILE) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--where", "n > 99"], "no row of the train split"),
        (["--where", "m > 1"], "The columns are"),
        (["--where", "n > 1", "--rows", "1"], "not both"),
        (["--recipe", "clap"], "it has no recipe"),
        (["--finish", "finish"], "my_module:finish"),
        (["--finish", "math:floor"], "math:floor failed on"),
        (["--set", "mask=tube"], "has none; add --finish"),
        (["--inputs", "nowhere"], "nowhere"),
    ],
)
def test_wrong_options_are_explained(numbers, arguments, message):
    result = run(numbers, *arguments)
    assert isinstance(result.exception, SystemExit) and message in result.stderr


FRESH = """
import numpy as np
from shardkit.builders import Accepts, Field, Recipe, Row, Seed, Window

class Ramp(Recipe):
    "Frame n has the grey level 10 n."
    name, accepts = "ramp", Accepts(media=frozenset({".ramp"}))

    def fields(self):
        return [Field("frames", "uint8", (None, 4, 4), kind="clip"), Seed(), Window("clip", "frames", "seed", 2)]

    def load(self, item, job):
        yield Row({"frames": np.arange(0, 200, 10).repeat(16).reshape(20, 4, 4)}, {"start_s": 100, "end_s": 110})

    def finish_kinds(self):
        return {"video": "clip"}

def finish(stored, gain=1):
    return {"video": stored["clip"] * (gain / 255)}
"""


def test_a_custom_recipe_is_finished_on_request_and_its_draws_are_stepped_through(browser, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "preview_ramp.py").write_text(FRESH)
    (tmp_path / "a.ramp").write_text("ramp")
    build(["a.ramp"], "d", recipe="preview_ramp:Ramp", workers=0)
    ds, stored = shardkit.open("d"), preview(tmp_path / "d").read_text()
    assert "shown as stored" in stored and "add --recipe" in stored and "guessed" not in stored
    assert np.array_equal(np.array(images(stored)[:2])[..., 0], ds[0]["clip"])

    page = visit(browser, preview(tmp_path / "d", "--recipe", "preview_ramp:Ramp", "--set", "gain=0.5"))
    assert page.locator("option").all_inner_texts() == ["evaluation", "draw 1", "draw 2", "draw 3", "draw 4"]
    assert "preview_ramp:finish, with gain=0.5" in page.inner_text(".notes") and "guessed" not in page.content()
    starts = []
    for step in range(5):
        origin = page.inner_text(".origin:visible")
        example = ds.get(0, seed=int(re.search(r"seed (\d+)", origin)[1]) if step else None)
        drawn = images("".join(each.evaluate("e => e.outerHTML") for each in page.locator("img:visible").all()))
        assert np.array_equal(np.array(drawn)[..., 0], example["clip"] // 2)
        starts.append(int(example["clip"][0, 0, 0]) // 10)
        assert f"{100 + starts[-1] / 2:.2f} to {101 + starts[-1] / 2:.2f} s" in origin
        page.click("#next")
    assert len(set(starts)) > 2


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
