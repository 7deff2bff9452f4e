"""A tiny corpus in the form of each published layout, with what its publisher means by it.

`CORPORA[name](folder, rng)` writes one. No two media files have the same content or the same stem.
"""

import gzip
import io
import json
import string
import wave
from typing import NamedTuple

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from tests.support.inputs import write

RATE = 8000
CORPORA = {}
_WORDS = "river stone lamp kettle window dog bird red old quiet runs falls sings under near".split()  # noqa: SIM905


class Expected(NamedTuple):
    """cut: (start, end). group: files have the same one just if they must stay together; None if none is stated."""

    texts: tuple = ()
    labels: tuple = ()
    split: str = "train"
    cut: tuple | None = None
    group: str | None = None
    speaker: str | None = None


class Corpus(NamedTuple):
    """arguments: lists of paths that each give all of `expected`, which is by file stem. classes: in their order."""

    arguments: list
    recipe: str
    expected: dict
    classes: tuple = ()


def corpus(make):
    CORPORA[make.__name__.replace("_", "-")] = make
    return make


def picture(rng):
    data = io.BytesIO()
    Image.frombytes("RGB", (4, 4), rng.randbytes(48)).resize((16, 16)).save(data, "JPEG")
    return data.getvalue()


def sound(rng, seconds=1.0):
    data, times = io.BytesIO(), np.arange(round(seconds * RATE)) / RATE
    samples = 12000 * np.sin(2 * np.pi * rng.uniform(200, 900) * times) * (0.6 + 0.4 * np.sin(9 * times))
    with wave.open(data, "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes(samples.astype("<i2").tobytes())
    return data.getvalue()


def video(rng, container="mp4", seconds=2):
    data, pixels = io.BytesIO(), np.frombuffer(rng.randbytes(48), np.uint8).reshape(4, 4, 3).repeat(8, 0).repeat(8, 1)
    with av.open(data, "w", format=container) as file:
        stream = file.add_stream("libvpx" if container == "webm" else "mpeg4", 4, width=32, height=32)
        stream.codec_context.thread_count = 1
        for _ in range(4 * seconds):
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        file.mux(stream.encode())
    return data.getvalue()


def sentence(rng):
    return " ".join(rng.sample(_WORDS, 5))


def youtube_id(rng):
    return rng.choice("-_aZ0") + "".join(rng.choices(string.ascii_letters + string.digits, k=10))


def lines(rows, end="\n"):
    return "".join(f"{row}{end}" for row in rows)


def made(folder, files, tables, recipe, expected, classes=()):
    """`tables` are lists of names that stand for the whole folder."""
    write(folder, files)
    return Corpus(
        [[folder], *([folder / name for name in names] for names in tables)], recipe, expected, tuple(classes)
    )


def add(files, name, row, header=""):
    files[name] = files.get(name, header) + row


@corpus
def librispeech(folder, rng):
    files, expected = dict.fromkeys(["SPEAKERS.TXT", "CHAPTERS.TXT", "README.TXT"], "; ID | SEX\n19 | F\n"), {}
    parts = [("train-clean-100", "train")] * 3 + [("dev-other", "validation"), ("test-clean", "test")]
    for speaker, (part, split) in zip(rng.sample(range(10, 9000), 5), parts, strict=True):
        for chapter in (11, 12):
            name, text = f"{speaker}-{chapter}-0000", sentence(rng).upper()
            files[f"{part}/{speaker}/{chapter}/{name}.wav"] = sound(rng)
            files[f"{part}/{speaker}/{chapter}/{speaker}-{chapter}.trans.txt"] = f"{name} {text}\n"
            expected[name] = Expected((text,), split=split, speaker=str(speaker))
    return made(folder, files, [[name for name in files if ".trans" in name]], "s2t", expected)


@corpus
def kaldi(folder, rng):
    files, expected = {}, {}
    for i, (part, split) in enumerate([("train_nodev", "train")] * 4 + [("train_dev", "validation")]):
        text, speaker = sentence(rng), f"s{i // 2}"
        files[f"audio/r{i}.wav"] = sound(rng, 2)
        rows = {"wav.scp": f"r{i} {folder}/audio/r{i}.wav", "segments": f"u{i} r{i} 0.5 1.5", "text": f"u{i} {text}"}
        for name, row in (rows | {"utt2spk": f"u{i} {speaker}", "spk2utt": f"{speaker} u{i}"}).items():
            add(files, f"data/{part}/{name}", row + "\n")
            add(files, f"data/{part}/split1/1/{name}", row + "\n")
        expected[f"r{i}"] = Expected((text,), split=split, cut=(0.5, 1.5), speaker=speaker)
    return made(folder, files, [["data"], ["data/train_nodev/wav.scp", "data/train_dev/wav.scp"]], "s2t", expected)


@corpus
def lhotse(folder, rng):
    files, tables, expected = {}, {}, {}
    for i, (part, split) in enumerate([("train", "train")] * 4 + [("dev-clean", "validation")]):
        files[f"audio/r{i}.wav"] = sound(rng, 2)
        said = {"id": f"u{i}", "start": 0, "duration": 1, "text": sentence(rng), "speaker": f"s{i // 2}"}
        recording = {
            "id": f"r{i}",
            "sources": [{"type": "file", "channels": [0], "source": f"{folder}/audio/r{i}.wav"}],
        }
        cut = {"id": f"c{i}", "start": 0.5, "duration": 1, "channel": 0, "supervisions": [said], "recording": recording}
        add(tables, f"talks_cuts_{part}.jsonl.gz", json.dumps(cut | {"type": "MonoCut"}) + "\n")
        expected[f"r{i}"] = Expected((said["text"],), split=split, cut=(0.5, 1.5), speaker=said["speaker"])
    files |= {name: gzip.compress(text.encode()) for name, text in tables.items()}
    return made(folder, files, [tables], "s2t", expected)


@corpus
def ljspeech(folder, rng):
    files, expected = {"README": "The corpus.\n"}, {}
    for i in range(4):
        name, text = f"LJ001-{i:04}", f'"{sentence(rng)}, and'
        files[f"wavs/{name}.wav"] = sound(rng)
        add(files, "metadata.csv", f"{name}|{text}|{text}\n")
        expected[name] = Expected((text,))
    return made(folder, files, [["metadata.csv"]], "s2t", expected)


@corpus
def common_voice(folder, rng):
    header = "client_id\tpath\tsentence\tup_votes\tdown_votes\tlocale\n"
    files, expected = {"reported.tsv": "sentence\tsentence_id\tlocale\treason\nOh.\t1\ten\tgrammar\n"}, {}
    splits = {"train": "train", "dev": "validation", "test": "test"}
    for i, table in enumerate(["train"] * 4 + ["dev", "test", "validated", "invalidated", "other"]):
        name, text, speaker = f"common_voice_en_{i}", f'"{sentence(rng)}" she said.', f"c{max(i, 1)}"
        files[f"clips/{name}.wav"] = sound(rng)
        add(files, "clip_durations.tsv", f"{name}.wav\t1000\n", "clip\tduration[ms]\n")
        for each in {table, "validated" if table in splits else table}:
            add(files, f"{each}.tsv", f"{speaker}\t{name}.wav\t{text}\t2\t0\ten\n", header)
        if table in splits:
            expected[name] = Expected((text,), split=splits[table], speaker=speaker)
    tables = [["train.tsv", "dev.tsv", "test.tsv"], sorted(name for name in files if name.endswith(".tsv"))]
    return made(folder, files, tables, "s2t", expected)


@corpus
def fairseq(folder, rng):
    files, expected = {"manifest/dict.ltr.txt": "| 9\nE 8\n"}, {}
    for i, (part, split) in enumerate([("train", "train")] * 3 + [("valid", "validation")]):
        text = sentence(rng).upper()
        files[f"sounds/19/u{i}.wav"] = sound(rng)
        add(files, f"manifest/{part}.tsv", f"19/u{i}.wav\t{RATE}\n", f"{folder}/sounds\n")
        add(files, f"manifest/{part}.ltr", " ".join(text.replace(" ", "|")) + " |\n")
        expected[f"u{i}"] = Expected((text,), split=split)
    files["manifest/train.wrd"] = lines(each.texts[0] for each in expected.values() if each.split == "train")
    return made(folder, files, [["manifest"], ["manifest/train.tsv", "manifest/valid.tsv"]], "s2t", expected)


@corpus
def fairseq_s2t(folder, rng):
    files, expected = {}, {}
    for i, (part, split) in enumerate([("train", "train")] * 3 + [("dev", "validation")]):
        text, speaker = sentence(rng), f"s{i}"
        files[f"sounds/u{i}.wav"] = sound(rng)
        row = f"u{i}\t{folder}/sounds/u{i}.wav\t{RATE}\t{text}\t{speaker}\n"
        add(files, f"{part}_asr.tsv", row, "id\taudio\tn_frames\ttgt_text\tspeaker\n")
        expected[f"u{i}"] = Expected((text,), split=split, speaker=speaker)
    return made(folder, files, [["train_asr.tsv", "dev_asr.tsv"]], "s2t", expected)


@corpus
def kinetics(folder, rng):
    files, expected = {}, {}
    for i, (part, split) in enumerate([("train", "train")] * 3 + [("val", "validation")]):
        name, label, is_whole = youtube_id(rng), ("riding a bike", "abseiling")[i % 2], i == 2
        stem = name if is_whole else f"{name}_000001_000003"
        files[f"{part}/{stem}.mp4"] = video(rng, seconds=4 if is_whole else 2)
        header = "label,youtube_id,time_start,time_end,split,is_cc\n"
        add(files, f"annotations/{part}.csv", f"{label},{name},1,3,{part},0\n", header)
        expected[stem] = Expected(labels=(label,), split=split, cut=(1, 3) if is_whole else None)
    return made(folder, files, [["annotations/train.csv", "annotations/val.csv"]], "video", expected)


@corpus
def coco(folder, rng):
    files, expected = {}, {}
    for part, split, numbers in [("train2017", "train", (9, 25, 30)), ("val2017", "validation", (139, 285))]:
        images, captions = [{"id": n, "file_name": f"{n:012}.jpg"} for n in numbers], []
        for n in numbers:
            files[f"{part}/{n:012}.jpg"] = picture(rng)
            expected[f"{n:012}"] = Expected((sentence(rng), sentence(rng)), split=split)
            captions += [{"image_id": n, "caption": f"{text} "} for text in expected[f"{n:012}"].texts]
        boxes = [{"image_id": n, "category_id": 1, "bbox": [0, 0, 4, 4]} for n in numbers]
        for kind, annotations in [("captions", captions), ("instances", boxes)]:
            files[f"annotations/{kind}_{part}.json"] = json.dumps({"images": images, "annotations": annotations})
    return made(folder, files, [[name for name in files if "captions" in name]], "image", expected)


@corpus
def places365(folder, rng):
    scenes = ["airfield", "church/indoor", "church/outdoor", "garage/indoor"]
    files = {"categories_places365.txt": lines(f"/{scene[0]}/{scene} {i}" for i, scene in enumerate(scenes))}
    expected = {}
    for i, scene in enumerate(scenes):
        files[f"data_256/{scene[0]}/{scene}/{i:08}.jpg"] = picture(rng)
        add(files, "places365_train_standard.txt", f"/{scene[0]}/{scene}/{i:08}.jpg {i}\n")
        expected[f"{i:08}"] = Expected(labels=(scene,))
    for i in rng.sample(range(4), 2):
        files[f"val_256/Places365_val_{i:08}.jpg"] = picture(rng)
        add(files, "places365_val.txt", f"Places365_val_{i:08}.jpg {i}\n")
        expected[f"Places365_val_{i:08}"] = Expected(labels=(scenes[i],), split="validation")
    return made(folder, files, [["places365_train_standard.txt", "places365_val.txt"]], "image", expected, scenes)


@corpus
def tiny_imagenet(folder, rng):
    classes, expected = [f"n{number:08}" for number in rng.sample(range(10**6, 10**7), 3)], {}
    files = {"wnids.txt": lines(classes), "words.txt": lines(f"{each}\t{sentence(rng)}" for each in classes)}
    for each in classes:
        files[f"train/{each}/images/{each}_0.JPEG"] = picture(rng)
        files[f"train/{each}/{each}_boxes.txt"] = f"{each}_0.JPEG\t0\t2\t15\t14\n"
        expected[f"{each}_0"] = Expected(labels=(each,))
    for i, each in enumerate(classes[:2]):
        files[f"val/images/val_{i}.JPEG"] = picture(rng)
        add(files, "val/val_annotations.txt", f"val_{i}.JPEG\t{each}\t1\t0\t12\t15\n")
        expected[f"val_{i}"] = Expected(labels=(each,), split="validation")
    return made(folder, files, [["train", "val"]], "image", expected, sorted(classes))


@corpus
def ucf101(folder, rng):
    classes, expected = ["Archery", "Hammering", "HammerThrow"], {}  # not as Python sorts them
    files = {"ucfTrainTestlist/classInd.txt": lines((f"{i} {each}" for i, each in enumerate(classes, 1)), "\r\n")}
    for number, each in enumerate(classes, 1):
        for group, clip in [(1, 1), (2, 1), (2, 2)]:
            name = f"v_{each}_g{group:02}_c{clip:02}"
            files[f"UCF-101/{each}/{name}.avi"] = video(rng, "avi")
            for fold in (1, 2, 3):
                part, end = ("test", "") if group == fold else ("train", f" {number}")
                add(files, f"ucfTrainTestlist/{part}list0{fold}.txt", f"{each}/{name}.avi{end}\r\n")
            expected[name] = Expected(labels=(each,), split="test" if group == 1 else "train", group=f"{each} {group}")
    tables = [["ucfTrainTestlist/trainlist01.txt", "ucfTrainTestlist/testlist01.txt"]]
    return made(folder, files, tables, "video", expected, classes)


@corpus
def something_something(folder, rng):
    templates = ["Turning [something] over", "Holding [something], then dropping it"]
    classes, records, expected = [each.replace("[", "").replace("]", "") for each in templates], {}, {}
    files = {"labels/labels.json": json.dumps({each: str(i) for i, each in enumerate(classes)}, indent=0)}
    for i, split in enumerate(["train"] * 3 + ["validation", "test"]):
        name, template, thing = str(100 + i), templates[i % 2], rng.choice(_WORDS)
        files[f"20bn-something-something-v2/{name}.webm"] = video(rng, "webm")
        record = {"label": template.replace("[something]", thing), "template": template, "placeholders": [thing]}
        records.setdefault(f"labels/{split}.json", []).append(json.dumps({"id": name} | ({} if i == 4 else record)))
        expected[name] = Expected(labels=(classes[i % 2],), split=split)
    files |= {name: "[\n" + ",\n".join(rows) + "\n]" for name, rows in records.items()}
    files["labels/test-answers.csv"] = f"104;{classes[0]}\n"
    tables = [records, ["labels/train.json", "labels/validation.json", "labels/test-answers.csv"]]
    return made(folder, files, tables, "video", expected, classes)


@corpus
def msr_vtt(folder, rng):
    files, documents, expected = {"category.txt": "music\t0\npeople\t1\n"}, {}, {}
    for i, word in enumerate(["train"] * 3 + ["validate", "test"]):
        name, texts, url = f"video{i}", (sentence(rng), sentence(rng)), f"https://www.youtube.com/watch?v={max(i, 1)}"
        videos, table = ("TestVideo", "test") if word == "test" else ("TrainValVideo", "train_val")
        files[f"{videos}/{name}.mp4"] = video(rng)
        document = documents.setdefault(f"{table}_videodatainfo.json", {"info": {}, "videos": [], "sentences": []})
        times = {"start time": 0.5 * i, "end time": 0.5 * i + 1}
        document["videos"].append({"category": i % 2, "url": url, "video_id": name, **times, "split": word, "id": i})
        document["sentences"] += [{"caption": text, "video_id": name, "sen_id": 0} for text in texts]
        expected[name] = Expected(texts, (str(i % 2),), word.replace("validate", "validation"), group=url)
    files |= {name: json.dumps(document) for name, document in documents.items()}
    return made(folder, files, [documents], "video", expected)


@corpus
def flickr8k(folder, rng):
    files, expected = {"Flickr8k_text/readme.txt": "Please cite.\n"}, {}
    for i, (part, split) in enumerate([("train", "train")] * 3 + [("dev", "validation"), ("test", "test")]):
        name, texts = f"{1000 + i}_{rng.randbytes(5).hex()}", (f'" {sentence(rng)} , "', sentence(rng))
        files[f"Flicker8k_Dataset/{name}.jpg"] = picture(rng)
        add(files, f"Flickr8k_text/Flickr_8k.{part}Images.txt", f"{name}.jpg\n")
        add(files, "Flickr8k_text/Flickr8k.token.txt", lines(f"{name}.jpg#{n}\t{t}" for n, t in enumerate(texts)))
        add(files, "Flickr8k_text/Flickr8k.lemma.token.txt", f"{name}.jpg#0\tdog run\n")
        add(files, "Flickr8k_text/ExpertAnnotations.txt", f"{name}.jpg\t{name}.jpg#0\t1\t1\t2\n")
        expected[name] = Expected(texts, split=split)
    tables = [["Flickr8k_text/Flickr8k.token.txt"], [name for name in files if "Images" in name]]
    return made(folder, files, tables, "image", expected)


@corpus
def flickr30k(folder, rng):
    files, expected = {}, {}
    parts = [("train", "train")] * 3 + [("val", "validation"), ("test", "test")]
    for name, (part, split) in zip(map(str, rng.sample(range(10**8, 10**9), 5)), parts, strict=True):
        expected[name] = Expected((sentence(rng), sentence(rng)), split=split)
        add(files, f"{part}.txt", f"{name}\n")
        files[f"flickr30k-images/{name}.jpg"] = picture(rng)
        add(files, "results_20130124.token", lines(f"{name}.jpg#{n}\t{t}" for n, t in enumerate(expected[name].texts)))
    return made(folder, files, [["results_20130124.token"], ["train.txt", "val.txt", "test.txt"]], "image", expected)


@corpus
def open_clip(folder, rng):
    files, expected = {}, {f"p{i}": Expected((f"{sentence(rng)}, and more",)) for i in range(4)}
    for name, each in expected.items():
        files[f"cc/{name}.jpg"] = picture(rng)
        add(files, "pairs.csv", f"{each.texts[0]}\t{folder}/cc/{name}.jpg\n", "title\tfilepath\n")
    return made(folder, files, [["pairs.csv"]], "image", expected)


@corpus
def audiocaps(folder, rng):
    files, expected = {}, {}
    # A segment, one whose video ended early, a whole video, and a segment with several captions.
    for i, (part, start, seconds) in enumerate([("train", 4, 10), ("train", 30, 6), ("train", 3, 14), ("val", 0, 10)]):
        name, texts = youtube_id(rng), tuple(sentence(rng) for _ in range(1 + (part == "val")))
        files[f"{part}/{name}.wav"] = sound(rng, seconds)
        rows = lines(f"{10 * i + n},{name},{start},{text}" for n, text in enumerate(texts))
        add(files, f"{part}.csv", rows, "audiocap_id,youtube_id,start_time,caption\n")
        split = "train" if part == "train" else "validation"
        expected[name] = Expected(texts, split=split, cut=(3, 13) if seconds > 10 else None, group=name)
    return made(folder, files, [["train.csv", "val.csv"]], "clap", expected)


@corpus
def audioset(folder, rng):
    classes = {"/m/09x0r": "Speech", "/m/05zppz": "Male speech, man speaking", "/m/04rlf": "Music"}
    listed = (f'{i},{key},"{name}"' for i, (key, name) in enumerate(classes.items()))
    files, expected = {"metadata/class_labels_indices.csv": lines(["index,mid,display_name", *listed])}, {}
    header = (
        "# Segments csv created today\n# num_ytids=3, num_segs=3\n# YTID, start_seconds, end_seconds, positive_labels\n"
    )
    for i, part in enumerate(["balanced_train"] * 3 + ["eval"]):
        name, keys = youtube_id(rng), rng.sample(list(classes), 1 + i % 2)
        files[f"audios/{part}_segments/Y{name}.wav"] = sound(rng)
        row = f'{name}, {30 * i:.3f}, {30 * i + 10:.3f}, "{",".join(keys)}"\n'
        add(files, f"metadata/{part}_segments.csv", row, header)
        split = "test" if part == "eval" else "train"
        expected[f"Y{name}"] = Expected(labels=tuple(map(classes.get, keys)), split=split, group=name)
    tables = [["metadata/balanced_train_segments.csv", "metadata/eval_segments.csv"]]
    return made(folder, files, tables, "clap", expected, classes.values())


@corpus
def urbansound8k(folder, rng):
    classes, files, expected = ["air_conditioner", "car_horn"], {"UrbanSound8K_README.txt": "Ten folds.\n"}, {}
    for i in range(5):
        source, number, fold = 700 + i // 2, i // 2 % 2, 1 + i // 2
        name, header = f"{source}-{number}-0-{i}", "slice_file_name,fsID,start,end,salience,fold,classID,class\n"
        files[f"audio/fold{fold}/{name}.wav"] = sound(rng)
        row = f"{name}.wav,{source},{i / 4},{i / 4 + 1},1,{fold},{number},{classes[number]}\n"
        add(files, "metadata/UrbanSound8K.csv", row, header)
        expected[name] = Expected(labels=(classes[number],), group=str(source))
    return made(folder, files, [["metadata/UrbanSound8K.csv"]], "clap", expected, classes)


@corpus
def esc50(folder, rng):
    classes, files, expected = ["dog", "rooster", "pig"], {}, {}
    for i in range(5):
        source, number, take = 1000 + i // 2, i // 2, "AB"[i % 2]
        name, header = f"1-{source}-{take}-{number}", "filename,fold,target,category,esc10,src_file,take\n"
        files[f"audio/{name}.wav"] = sound(rng)
        add(files, "meta/esc50.csv", f"{name}.wav,1,{number},{classes[number]},True,{source},{take}\n", header)
        expected[name] = Expected(labels=(classes[number],), group=str(source))
    return made(folder, files, [["meta/esc50.csv"]], "clap", expected, classes)


@corpus
def clotho(folder, rng):
    files, expected = {}, {}
    parts = [("development", "train")] * 3 + [("validation", "validation"), ("evaluation", "test")]
    for i, (part, split) in enumerate(parts):
        name, texts = f"{' ' * (i % 2)}Old clock {i}", (sentence(rng), sentence(rng))
        files[f"{part}/{name}.wav"] = sound(rng)
        add(files, f"clotho_captions_{part}.csv", f"{name}.wav,{','.join(texts)}\n", "file_name,caption_1,caption_2\n")
        sources = f"file_name,keywords,start_end_samples,manufacturer\n{name}.wav,clock;tick,,Andr\xe9\n"
        files[f"clotho_metadata_{part}.csv"] = sources.encode("latin-1")
        expected[name] = Expected(texts, split=split)
    return made(folder, files, [[name for name in files if "captions" in name]], "clap", expected)


def _shard_records(shard, keys):
    records = io.BytesIO()
    pq.write_table(pa.table({"key": keys, "url": [f"https://example.org/{key}.jpg" for key in keys]}), records)
    return {f"{shard}.parquet": records.getvalue(), f"{shard}_stats.json": json.dumps({"count": len(keys)})}


@corpus
def img2dataset(folder, rng):
    files, expected = {}, {}
    for shard in ("00000", "00001"):
        keys = [f"{shard}{i:04}" for i in range(2)]
        for key in keys:
            text = sentence(rng)
            about = {"caption": text, "url": f"https://example.org/{key}.jpg", "key": key, "status": "success"}
            own = {"jpg": picture(rng), "txt": text, "json": json.dumps(about)}
            files |= {f"{shard}/{key}.{suffix}": content for suffix, content in own.items()}
            expected[key] = Expected((text,))
        files |= _shard_records(shard, keys)
    return made(folder, files, [["00000", "00001"]], "image", expected)


@corpus
def video2dataset(folder, rng):
    files, expected = {}, {}
    for shard in ("00000", "00001"):
        url, keys = f"https://example.org/{youtube_id(rng)}", [f"{shard}000_{i:05}" for i in range(2)]
        cues = [{"start": f"00:00:0{t}.000", "end": f"00:00:0{t + 2}.000", "lines": [sentence(rng)]} for t in (0, 2)]
        for i, (key, cue) in enumerate(zip(keys, cues, strict=True)):
            subtitles = cue | {"lines": {"en": cue["lines"]}}
            about = {"url": url, "key": key, "status": "success", "clips": [[cue["start"], cue["end"]]]}
            about |= {"yt_meta_dict": {} if i else {"subtitles": {"en": cues}}, "clip_subtitles": [subtitles]}
            own = {"mp4": video(rng), "txt": str(subtitles["lines"]), "json": json.dumps(about)}
            files |= {f"{shard}/{key}.{suffix}": content for suffix, content in own.items()}
            expected[key] = Expected(tuple(cue["lines"]), group=url)
        files |= _shard_records(shard, keys)
    return made(folder, files, [["00000", "00001"]], "video", expected)
