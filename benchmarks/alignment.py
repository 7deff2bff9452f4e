"""How well --align and --transcribe time words, and how much memory they need on long audio.

The reference is the Montreal Forced Aligner's TextGrids. Memory is measured with models of the real architectures
but tiny, random weights, because an hour takes the real ones many minutes on a CPU. The weights add a constant.
"""

import argparse
import difflib
import multiprocessing
import re
import wave
from pathlib import Path

import numpy as np

from benchmarks.common import machine, scratch, shared_folder, table
from shardkit.builders._features.speech import RATE, Samples, align, transcribe
from shardkit.builders._features.speech.words import timed_words
from shardkit.builders._job import Job
from shardkit.builders._sources.files import File
from shardkit.builders._sources.input import Input
from shardkit.builders._sources.media import open_media, read_audio
from shardkit.builders._sources.transcripts import TranscriptSettings, Word, read_transcript

ALIGN, TRANSCRIBE = "facebook/wav2vec2-base-960h", "openai/whisper-tiny"


def as_file(path: Path) -> File:
    return File(path.name, str(path), path.stat().st_size)


def write_wav(path: Path, samples: Samples, repeats: int = 1) -> File:
    with wave.open(str(path), "wb") as out:
        out.setparams((1, 2, RATE, 0, "NONE", ""))
        for _ in range(repeats):
            out.writeframes((samples.clip(-1, 1) * 32767).astype("<i2").tobytes())
    return as_file(path)


def joined(grids: list[Path]) -> tuple[Samples, list[list[Word]]]:
    """The clips of these TextGrids as one recording, and each clip's words on its clock."""
    parts, clips, at_s = [], [], 0.0
    for grid in grids:
        audio = next(path for path in grid.parent.glob(f"{grid.stem}.*") if path.suffix in (".wav", ".flac", ".mp3"))
        parts.append(read_audio(as_file(audio), RATE).samples)
        clips.append([Word(w.text, at_s + w.start_s, at_s + w.end_s) for w in read_transcript(as_file(grid)).words])
        at_s += len(parts[-1]) / RATE
    return np.concatenate(parts), clips


def srt(clips: list[list[Word]]) -> str:
    def clock(time_s: float) -> str:
        return f"00:{int(time_s // 60):02}:{time_s % 60:06.3f}"

    cues = (f"{clock(c[0].start_s)} --> {clock(c[-1].end_s)}\n{' '.join(w.text for w in c)}\n\n" for c in clips)
    return "".join(cues)


def errors_ms(words: list[Word], reference: list[Word]) -> list[float]:
    """Of the start and the end of each word that the two lists have in common."""
    found, wanted = ([re.sub(r"\W", "", word.text.lower()) for word in side] for side in (words, reference))
    blocks = difflib.SequenceMatcher(None, found, wanted, autojunk=False).get_matching_blocks()
    pairs = [(words[i + k], reference[j + k]) for i, j, count in blocks for k in range(count)]
    return [1000 * abs(error) for a, b in pairs for error in (a.start_s - b.start_s, a.end_s - b.end_s)]


def accuracy(name: str, grids: list[Path], folder: Path, everything: bool) -> list[list[object]]:
    samples, clips = joined(grids)
    audio, reference = write_wav(folder / "a.wav", samples), [word for clip in clips for word in clip]
    plain = " ".join(word.text for word in reference)
    cases = [("plain text, --align", plain, TranscriptSettings(align=ALIGN), "under 60")]
    if everything:
        cases += [
            ("a cue a clip, --align", srt(clips), TranscriptSettings(align=ALIGN), "under 60"),
            ("a cue a clip, estimated", srt(clips), TranscriptSettings(), ""),
            ("no text, --transcribe", "", TranscriptSettings(transcribe=TRANSCRIBE, language="en"), ""),
        ]
    rows: list[list[object]] = []
    for case, text, settings, target in cases:
        item = Input("a.wav", audio, (File("a.txt", "", len(text), data=text.encode()),))
        errors = errors_ms(timed_words(item, settings, Job(name), len(samples) / RATE), reference)
        median, ninetieth = np.percentile(errors, [50, 90]).round().astype(int).tolist()
        rows.append([name, case, f"{len(errors) // 2} of {len(reference)}", median, target, ninetieth])
    return rows


def save_tiny_models(folder: Path) -> None:
    import transformers

    shapes = {
        ALIGN: {"conv_dim": [4] * 7, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 1,
                "intermediate_size": 16, "num_conv_pos_embeddings": 4},
        TRANSCRIBE: {"d_model": 8, "encoder_layers": 1, "decoder_layers": 1, "encoder_attention_heads": 1,
                     "decoder_attention_heads": 1, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8},
    }  # fmt: skip
    transformers.set_seed(0)
    for name, kind in ((ALIGN, transformers.AutoModelForCTC), (TRANSCRIBE, transformers.AutoModelForSpeechSeq2Seq)):
        model = kind.from_config(transformers.AutoConfig.from_pretrained(name, **shapes[name]))
        if name == TRANSCRIBE:
            config = transformers.GenerationConfig.from_pretrained(name, alignment_heads=[[0, 0]], max_length=4)
            model.generation_config = config
        model.save_pretrained(folder / name)
        transformers.AutoProcessor.from_pretrained(name).save_pretrained(folder / name)


def peaks_mb(model: Path, recordings: list[tuple[File, list[str]]]) -> list[int]:
    """This process's peak resident memory after each recording, so it must be a fresh one. Needs Linux."""
    peaks = []
    for audio, texts in recordings:
        with open_media(audio) as media:
            if model.match(ALIGN):
                align(str(model), media.audio(RATE), texts)
            else:
                list(transcribe(str(model), media.audio(RATE), "en"))
        # Not ru_maxrss, which starts from the parent's.
        peaks.append(int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 // 10**6)
    return peaks


def memory(grids: list[Path], folder: Path, minutes: tuple[float, float]) -> list[list[object]]:
    samples, clips = joined(grids)
    recordings = []
    for length in minutes:
        repeats = int(np.ceil(length * 60 * RATE / len(samples)))
        texts = [word.text for clip in clips for word in clip] * repeats
        recordings.append((write_wav(folder / f"{length}.wav", samples, repeats), texts))
    save_tiny_models(folder)
    rows: list[list[object]] = []
    for case, name in (("plain text, --align", ALIGN), ("no text, --transcribe", TRANSCRIBE)):
        with multiprocessing.get_context("spawn").Pool(1) as pool:
            short, long = pool.apply(peaks_mb, (folder / name, recordings))
        rows.append([case, short, long, long / short, "level"])
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a toy-size run")
    quick = parser.parse_args().quick
    speech = shared_folder() / "corpus" / "speech"
    grids = sorted((speech / "ljspeech").glob("*.TextGrid"))[-1 if quick else 0 :]
    minutes = (0.1, 1.0) if quick else (6.0, 60.0)
    print(machine(), end="\n\n")
    with scratch() as folder:
        rows = accuracy("LJSpeech, joined", grids, folder, everything=True)
        if not quick:
            rows += accuracy("spontaneous speech", [speech / "acoustic_corpus.TextGrid"], folder, everything=False)
        table(["Speech", "Given", "Words compared", "Median boundary error, ms", "Target", "90th percentile, ms"], rows)
        header = ["Given", *(f"Peak MB, {length:g} minutes" for length in minutes), "Ratio", "Target"]
        table(header, memory(grids, folder, minutes))


if __name__ == "__main__":
    main()
