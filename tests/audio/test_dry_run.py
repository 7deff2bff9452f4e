import pytest
from click.testing import CliRunner

from shardkit._cli import main
from tests.support.clips import noise, word_tokenizer, write_wav


@pytest.mark.parametrize(
    ("recipe", "settings", "phrases"),
    [
        ("clap", [], ["hello there", "bare.wav: no caption or label"]),
        ("tts", [], ["hello there", "bare.wav: no text", "lasts 1.0 s"]),
        ("tts", ["--set", "segments=true"], ["said.wav: no token durations or word times", "timed.wav + good day"]),
    ],
)
def test_a_dry_run_says_what_each_clip_lacks(tmp_path, recipe, settings, phrases):
    for name, seconds in {"said": 4, "short": 1, "bare": 4, "timed": 4}.items():
        write_wav(tmp_path / f"in/{name}.wav", noise(8000 * seconds), 8000)
    (tmp_path / "in/said.txt").write_text("hello there")
    (tmp_path / "in/short.txt").write_text("hi")
    (tmp_path / "in/timed.srt").write_text("1\n00:00:00,500 --> 00:00:02,000\ngood day\n")
    settings = [*settings, "--tokenizer", word_tokenizer(tmp_path / "tokenizer.json", [])]
    command = ["build", str(tmp_path / "in"), "-o", str(tmp_path / "out"), "--recipe", recipe, "--dry-run", *settings]
    output = CliRunner().invoke(main, [*command, "--workers", "0"]).output
    assert [phrase for phrase in phrases if phrase not in output] == [], output
