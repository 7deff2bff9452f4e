"""Published corpora, as they are downloaded."""

import io
import json
import random
from pathlib import PurePosixPath

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardkit import ShardkitError, UsageError
from shardkit.builders import census, find_inputs
from shardkit.builders._registry import built_in
from shardkit.builders._sources.finding import find
from shardkit.builders._sources.layouts import all_layouts
from shardkit.builders.text import TranscriptSettings, find_transcript
from tests.support.inputs import mutate, search, tar_bytes, write
from tests.support.layouts import CORPORA, Expected, lines, picture, sound


def found(paths, recipe):
    """By stem. Anything that a build would skip is raised."""
    inputs = list(find_inputs(paths, built_in(recipe).accepts))
    by_stem = {PurePosixPath(item.file.name).stem: item for item in inputs}
    assert len(by_stem) == len(inputs)
    return by_stem


def seen(paths, recipe, what):
    return {stem: getattr(item, what) for stem, item in found(paths, recipe).items()}


def make(name, folder):
    return CORPORA[name](folder, random.Random(0))


def together(groups):
    return sorted(sorted(stem for stem in groups if groups[stem] == group) for group in set(groups.values()))


def test_every_published_layout_has_a_corpus():
    assert set(CORPORA) == set(all_layouts()) - {"shardkit"}


@pytest.mark.parametrize("name", CORPORA)
def test_a_download_is_read_as_its_publisher_means_it(tmp_path, name):
    corpus = make(name, tmp_path)
    for arguments in corpus.arguments:
        inputs = found(arguments, corpus.recipe)
        read = {
            stem: Expected(item.texts, item.labels, item.split, item.cut and (item.cut.start_s, item.cut.end_s))
            for stem, item in inputs.items()
        }
        if corpus.recipe == "s2t":  # it stores no labels
            read = {stem: each._replace(labels=()) for stem, each in read.items()}
        assert read == {stem: each._replace(group=None, speaker=None) for stem, each in corpus.expected.items()}
        stated = {stem: each.group or stem for stem, each in corpus.expected.items()}
        assert together({stem: item.group for stem, item in inputs.items()}) == together(stated)
        for stem, item in inputs.items():
            assert item.columns.get("speaker", item.columns.get("client_id")) == corpus.expected[stem].speaker
        assert {item.classes for item in inputs.values()} - {()} == {corpus.classes} - {()}


@pytest.mark.parametrize("name", CORPORA)
def test_damaged_tables_give_inputs_or_a_message(tmp_path, name):
    corpus, rng, taken = make(name, tmp_path), random.Random(1), 0
    accepts = built_in(corpus.recipe).accepts
    tables = [
        path for path in sorted(tmp_path.rglob("*")) if path.is_file() and path.suffix.lower() not in accepts.media
    ]
    for _ in range(20):
        table = rng.choice(tables)
        whole = table.read_bytes()
        table.write_bytes(mutate(whole, rng))
        try:
            taken += len(search(rng.choice(corpus.arguments), accepts)[0])
        except ShardkitError as error:
            assert str(error)
        table.write_bytes(whole)
    assert taken > 20


@pytest.mark.parametrize(
    ("name", "argument"),
    [
        ("ucf101", "ucfTrainTestlist/testlist02.txt"),
        ("places365", "places365_val.txt"),
        ("tiny-imagenet", "val"),
        ("something-something", "labels/validation.json"),
        ("audioset", "metadata/eval_segments.csv"),
    ],
)
def test_one_split_alone_has_all_the_classes(tmp_path, name, argument):
    corpus = make(name, tmp_path)
    inputs = found(tmp_path / argument, corpus.recipe)
    assert {(item.classes, item.split) for item in inputs.values()} == {(corpus.classes, "train")}
    assert all(item.labels == corpus.expected[stem].labels for stem, item in inputs.items())


def test_ucf101s_groups_need_no_list(tmp_path):
    expected = together({stem: each.group for stem, each in make("ucf101", tmp_path).expected.items()})
    assert together(seen(tmp_path / "UCF-101", "video", "group")) == expected
    members = {str(path.relative_to(tmp_path)): path.read_bytes() for path in tmp_path.glob("UCF-101/*/*.avi")}
    assert together(seen(write(tmp_path, {"all.tar": tar_bytes(members)}) / "all.tar", "video", "group")) == expected


def test_places365_scenes_need_no_list(tmp_path):
    expected = {
        stem: each.labels for stem, each in make("places365", tmp_path).expected.items() if each.split == "train"
    }
    assert seen(tmp_path / "data_256", "image", "labels") == expected
    members = {str(path.relative_to(tmp_path)): path.read_bytes() for path in tmp_path.glob("data_256/**/*.jpg")}
    assert seen(write(tmp_path, {"all.tar": tar_bytes(members)}) / "all.tar", "image", "labels") == expected


def test_folders_that_only_look_like_a_layouts_are_classes(tmp_path):
    write(
        tmp_path, ["signs/00000/00000_00001.png", "signs/00001/00001_00001.png", "d/data/cat/a.jpg", "d/data/dog/b.jpg"]
    )
    assert set(seen(tmp_path / "signs", "image", "labels").values()) == {("00000",), ("00001",)}
    assert seen(tmp_path / "d", "image", "labels") == {"a": ("cat",), "b": ("dog",)}


def test_tiny_imagenets_test_pictures_have_no_class(tmp_path):
    make("tiny-imagenet", tmp_path)
    item = found(write(tmp_path, ["test/images/test_0.JPEG"]), "image")["test_0"]
    assert (item.labels, item.split) == ((), "test")


def test_common_voice_without_splits_or_suffixes(tmp_path):
    header = "client_id\tpath\tsentence\n"
    write(tmp_path, {"validated.tsv": header + "x\ta\tYes.\n", "invalidated.tsv": header + "x\tb\tNo.\n"})
    assert seen(write(tmp_path, ["clips/a.mp3", "clips/b.mp3"]), "s2t", "texts") == {"a": ("Yes.",)}
    assert seen(tmp_path / "invalidated.tsv", "s2t", "texts") == {"b": ("No.",)}


@pytest.mark.parametrize(
    ("rows", "cells"),
    [
        (["a|It is 1.", "b|Two"], {"text": "It is 1."}),
        (["a|It is 1.|It is one.", "b|Two"], {"text": "It is 1.", "normalized_text": "It is one."}),
        (["a|你好|ni3 hao3", "b|再见|zai4 jian4"], {"text": "你好", "normalized_text": "ni3 hao3"}),
        (["a|7|seven", "b|no|no"], {"text": "7", "normalized_text": "seven"}),
        (["a.wav|88|It is one.", "b.wav|52|Two"], {"speaker": "88", "text": "It is one."}),
        (["a.wav|Mary Ann|It is one.", "b.wav|Mary Ann|Two"], {"speaker": "Mary Ann", "text": "It is one."}),
        (["a|José|It is one.", "b|Zoë|Two"], {"speaker": "José", "text": "It is one."}),
        (["a.wav|It is one.|0", "b.wav|Two|0"], {"text": "It is one.", "label": "0", "speaker": "0"}),
    ],
)
def test_the_cells_of_a_table_with_bars(tmp_path, rows, cells):
    write(tmp_path, {"wavs/a.wav": "a", "wavs/b.wav": "b", "list.txt": lines(rows)})
    assert found(tmp_path / "list.txt", "tts")["a"].columns == cells


def test_a_table_with_bars_that_has_two_readings_is_refused(tmp_path):
    write(tmp_path, {"a.wav": "a", "b.wav": "b", "list.txt": "a.wav|7|seven\nb.wav|8|eight\n"})
    with pytest.raises(UsageError, match="--column text=2 or --column text=3"):
        found(tmp_path / "list.txt", "s2t")


@pytest.mark.parametrize("text", ["ONE\n", "ONE\nTWO\nTHREE\n"])
def test_fairseq_texts_are_never_shifted(tmp_path, text):
    write(
        tmp_path, {"a.wav": "a", "b.wav": "b", "train.tsv": f"{tmp_path}\na.wav\t800\nb.wav\t900\n", "train.wrd": text}
    )
    with pytest.raises(UsageError, match=r"train\.tsv lists 2 files, but train\.wrd has [13] lines"):
        found(tmp_path, "s2t")


def test_a_fairseq_table_of_translations_has_two_readings(tmp_path):
    write(tmp_path, {"a.wav": "a", "train.tsv": "id\taudio\tn_frames\tsrc_text\ttgt_text\na\ta.wav\t9\tyes\tja\n"})
    with pytest.raises(UsageError, match="--column text=src_text or --column text=tgt_text"):
        found(tmp_path / "train.tsv", "s2t")


def test_a_fairseq_manifest_that_was_moved_or_has_no_text(tmp_path):
    write(tmp_path, {"sounds/a.wav": "a", "sounds/b.wav": "b", "train.tsv": "/gone/sounds\na.wav\t800\nb.wav\t900\n"})
    assert seen(tmp_path / "train.tsv", "s2t", "texts") == {"a": (), "b": ()}
    write(tmp_path, {"train.wrd": "\nTWO\n"})
    assert seen(tmp_path / "train.tsv", "s2t", "texts") == {"a": (), "b": ("TWO",)}


@pytest.mark.parametrize(
    ("table", "text"),
    [
        ("results.csv", 'image_name| comment_number| comment\n1.jpg| 0| " Hi " , a | b\n1.jpg| 1   A dog runs .\n'),
        ("results.csv", 'image_name|comment_number|comment|\n1.jpg|0|""" Hi "" , a | b"|\n1.jpg|1   A dog runs .||\n'),
        ("captions.txt", 'image_name,comment_number,comment\n1.jpg,0,""" Hi "" , a | b"\n1.jpg,1,A dog runs .\n'),
        ("captions.txt", 'image,caption\n1.jpg,""" Hi "" , a | b"\n1.jpg,A dog runs .\n'),
    ],
)
def test_kaggles_copies_of_flickr(tmp_path, table, text):
    write(tmp_path, {"Images/1.jpg": "1", table: text})
    for argument in (tmp_path, tmp_path / table):
        assert seen(argument, "image", "texts") == {"1": ('" Hi " , a | b', "A dog runs .")}


def test_a_column_after_a_flickr_caption_is_not_part_of_it(tmp_path):
    write(tmp_path, {"1.jpg": "1", "2.jpg": "2", "Flickr8k.token.txt": "1.jpg#0\ta dog\tchecked\n2.jpg#0\ta cat\n"})
    inputs, skipped = search(tmp_path / "Flickr8k.token.txt", built_in("image").accepts)
    assert {name: item.texts for name, item in inputs.items()} == {"2.jpg": ("a cat",)}
    assert skipped == {"Flickr8k.token.txt:1": "bad row"}


def test_numbered_captions_come_in_the_order_of_their_numbers(tmp_path):
    write(tmp_path, {"a.jpg": "a", "pairs.csv": "file,caption_10,caption_2,caption_1\na.jpg,ten,two,one\n"})
    assert seen(tmp_path / "pairs.csv", "image", "texts") == {"a": ("one", "two", "ten")}


def test_one_null_caption_does_not_spoil_a_coco_file(tmp_path):
    annotations = [{"image_id": 1, "caption": caption} for caption in (None, "a boat")]
    document = {"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": annotations}
    write(tmp_path, {"val2017/a.jpg": "a", "annotations/captions_val2017.json": json.dumps(document)})
    assert seen(tmp_path, "image", "texts") == {"a": ("a boat",)}


def test_a_title_beside_a_caption_is_not_the_text(tmp_path):
    write(tmp_path, {"a.jpg": "a", "pairs.csv": "filepath,title,caption\na.jpg,IMG 1,a boat\n"})
    assert seen(tmp_path / "pairs.csv", "image", "texts") == {"a": ("a boat",)}


def test_msr_vtt_as_a_list_of_videos(tmp_path):
    record = {"video_id": "video7", "video": "video7.mp4", "caption": ["a", "b"], "start time": 1.0, "end time": 2.0}
    write(tmp_path, {"video/video7.mp4": "7", "msrvtt_train_7k.json": json.dumps([record], indent=4)})
    item = found(tmp_path, "video")["video7"]
    assert (item.texts, item.cut) == (("a", "b"), None)


@pytest.mark.parametrize("name", ["Yabc", "abc_30", "abc_30_40", "abc_30000_40000", "917", "abc"])
@pytest.mark.parametrize("folder", ["audio", "audio/train", "audiocaps_raw_audio"])
def test_what_downloaders_call_a_segment(tmp_path, name, folder):
    table = "audiocap_id,youtube_id,start_time,caption\n917,abc,30,Bees hum\n"
    write(tmp_path, {f"{folder}/{name}.wav": sound(random.Random(0), 3), "train.csv": table})
    item = found(tmp_path / "train.csv", "clap")[name]
    assert (item.texts, item.cut) == (("Bees hum",), None)


def test_audioset_without_its_class_names_and_with_a_whole_video(tmp_path):
    table = '# YTID, start_seconds, end_seconds, positive_labels\nabc, 5.000, 15.000, "/m/1,/m/2"\nd, soon, 9, "/m/1"\n'
    write(tmp_path, {"audio/abc.wav": sound(random.Random(0), 13), "eval_segments.csv": table})
    inputs, skipped = search(tmp_path, built_in("clap").accepts)
    [item] = inputs.values()
    assert (item.labels, item.cut.start_s, item.cut.end_s) == (("/m/1", "/m/2"), 5, 13)
    assert skipped == {"eval_segments.csv:3": "bad row"}


@pytest.mark.parametrize("numbers", ["5,2", "5.0,2.0"])
def test_kaggles_urbansound8k_keeps_the_numbers_of_absent_classes(tmp_path, numbers):
    header = "slice_file_name,fsID,start,end,salience,fold,classID,class"
    table = f"{header}\n7-2-0-0.wav,7,58.5,62.5,1,{numbers},children\n"
    item = found(write(tmp_path, {"fold5/7-2-0-0.wav": "7", "UrbanSound8K.csv": table}), "clap")["7-2-0-0"]
    assert (item.labels, item.classes.index("children"), item.cut) == (("children",), 2, None)


@pytest.mark.parametrize("name", ["audiocaps", "clotho", "common-voice", "fairseq-s2t", "kinetics", "open-clip"])
def test_headers_may_be_in_capitals(tmp_path, name):
    def read():
        inputs = found(tmp_path, corpus.recipe)
        return {stem: (item.texts, item.labels, item.split, item.cut, item.group) for stem, item in inputs.items()}

    corpus = make(name, tmp_path)
    before = read()
    for table in tmp_path.rglob("*.[ct]sv"):
        header, rows = table.read_bytes().split(b"\n", 1)
        table.write_bytes(header.upper() + b"\n" + rows)
    assert read() == before


def test_classes_and_channels_under_a_header_in_capitals(tmp_path):
    write(tmp_path, {"a.wav": "a", "l.tsv": 'PATH\tLABEL\tLABEL_CLASSES\tAudio Channel\na.wav\tx\t["y", "x"]\t1\n'})
    item = found(tmp_path / "l.tsv", "clap")["a"]
    assert (item.classes, item.cut.channel) == (("y", "x"), 1)


def test_ucf101s_test_list_in_another_letter_case(tmp_path):
    expected = make("ucf101", tmp_path).expected
    lists = [tmp_path / "ucfTrainTestlist" / name for name in ("trainlist01.txt", "TestList01.txt")]
    lists[1].with_name("testlist01.txt").rename(lists[1])
    assert seen(lists, "video", "split") == {stem: each.split for stem, each in expected.items()}


@pytest.mark.parametrize(
    "classes", ["MID;Index;Display Name\n/m/2;1;Rain\n/m/1;0;Cattle, cows\n", '0,/m/1,"Cattle, cows"\n1,/m/2,Rain\n']
)
def test_audiosets_class_names_saved_in_other_ways(tmp_path, classes):
    table = '# YTID, start_seconds, end_seconds, positive_labels\nabc, 5.000, 15.000, "/m/1"\n'
    write(tmp_path, {"Yabc.wav": "a", "eval_segments.csv": table, "class_labels_indices.csv": classes})
    item = found(tmp_path, "clap")["Yabc"]
    assert (item.labels, item.classes) == (("Cattle, cows",), ("Cattle, cows", "Rain"))


@pytest.mark.parametrize(
    ("table", "text"),
    [
        ('client_id\tpath\tsentence\nx\ta.mp3\t"Go home."\n', '"Go home."'),
        ('client_id\tpath\tsentence\nx\ta.mp3\t"""Go,"" he said."\n', '"Go," he said.'),
        ('"client_id"\t"path"\t"sentence"\n"x"\t"a.mp3"\t"Go home."\n', "Go home."),
        ('client_id,path,sentence\nx,a.mp3,"Go home."\n', "Go home."),
        ('audio\tn_frames\ttgt_text\na.mp3\t9\t"Go home."\n', '"Go home."'),
    ],
)
def test_a_publisher_that_quotes_no_cell_means_its_quotes(tmp_path, table, text):
    assert seen(write(tmp_path, {"clips/a.mp3": "a", "train.tsv": table}), "s2t", "texts") == {"a": (text,)}


@pytest.mark.parametrize("row", ['104,"{}"', '"104";"{}"', "104.0\t{}", "104;{};checked"])
def test_something_somethings_answers_as_a_spreadsheet_saves_them(tmp_path, row):
    label = make("something-something", tmp_path).classes[1]
    write(tmp_path, {"labels/test-answers.csv": lines([row.format(label), "Total"])})
    inputs, skipped = search(tmp_path / "labels/test.json", built_in("video").accepts)
    assert ([item.labels for item in inputs.values()], skipped) == ([(label,)], {"test-answers.csv:2": "bad row"})


def test_a_no_break_space_makes_no_other_class(tmp_path):
    write(tmp_path, {"a.jpg": "a", "l.csv": "path,label\na.jpg,sea\xa0lion\n"})
    assert seen(tmp_path / "l.csv", "image", "labels") == {"a": ("sea lion",)}


def test_a_mistyped_list_of_classes_is_refused(tmp_path):
    write(tmp_path, {"a.jpg": "a", "inputs.tsv": 'path\tinput_name\tlabel\tlabel_classes\na.jpg\ta\tx\t["y", "x"\n'})
    with pytest.raises(UsageError, match=r"inputs\.tsv:2: label_classes must be a list"):
        found(tmp_path / "inputs.tsv", "image")


def test_kinetics_replacements_stand_for_the_damaged_clips(tmp_path):
    expected = make("kinetics", tmp_path).expected
    stem, folder = next(iter(expected)), "replacement/replacement_for_corrupted_k400"
    write(tmp_path, [f"{folder}/{stem}.mp4"])
    item = found(tmp_path / "annotations/train.csv", "video")[stem]
    assert (item.name, item.labels, item.cut) == (f"{folder}/{stem}.mp4", expected[stem].labels, None)
    inputs = {item.name: item for item in find_inputs(tmp_path, built_in("video").accepts)}
    assert (inputs[item.name].labels, inputs[f"train/{stem}.mp4"].labels) == (item.labels, ())
    counted = census(inputs.values())
    assert (counted.classes, counted.doubt) == (("abseiling", "riding a bike"), "")


def test_esc50_keeps_its_recordings_together_under_a_header_in_capitals(tmp_path):
    expected = make("esc50", tmp_path).expected
    header, rows = (tmp_path / "meta/esc50.csv").read_text().split("\n", 1)
    (tmp_path / "meta/esc50.csv").write_text(f"{header.upper()}\n{rows}")
    assert together(seen(tmp_path, "clap", "group")) == together({stem: each.group for stem, each in expected.items()})


def test_a_table_that_is_read_for_its_classes_too_reports_a_bad_row_once(tmp_path):
    make("esc50", tmp_path)
    with (tmp_path / "meta/esc50.csv").open("a") as table:
        table.write("a,b,c,d,e,f,g,h\n")
    assert [error.name for error in find([str(tmp_path)], built_in("clap").accepts).skipped] == ["meta/esc50.csv:7"]


def test_clotho_has_one_name_in_two_parts(tmp_path):
    for part in ("development", "evaluation"):
        table = f"file_name,caption_1\nrain.wav,{part}\n"
        write(tmp_path, {f"clotho_audio_files/{part}/rain.wav": part, f"csv/clotho_captions_{part}.csv": table})
    inputs = find_inputs(tmp_path, built_in("clap").accepts)
    assert sorted((item.file.read(99).decode(), *item.texts, item.split) for item in inputs) == [
        ("development", "development", "train"),
        ("evaluation", "evaluation", "test"),
    ]


def test_img2datasets_parquet_output_holds_its_pictures(tmp_path):
    data = io.BytesIO()
    pq.write_table(pa.table({"caption": ["a boat"], "jpg": [picture(random.Random(0))]}), data)
    write(tmp_path, {"00000.parquet": data.getvalue(), "00000_stats.json": "{}"})
    assert list(seen(tmp_path, "image", "texts").values()) == [("a boat",)]


def test_each_clip_of_video2dataset_has_its_subtitles_on_its_own_clock(tmp_path):
    corpus = make("video2dataset", tmp_path)
    for stem, item in found(tmp_path, "video").items():
        transcript = find_transcript(item, TranscriptSettings())
        assert (transcript.text,) == corpus.expected[stem].texts
        assert (transcript.words[0].start_s, transcript.words[-1].end_s) == (0, 2)


def test_a_caption_that_video2dataset_was_given_beats_the_subtitles(tmp_path):
    record = {"key": "0_0", "caption": "a cook", "yt_meta_dict": {}, "clip_subtitles": [{"lines": {"en": ["hello"]}}]}
    assert seen(write(tmp_path, {"a.mp4": "a", "a.json": json.dumps(record)}), "video", "texts") == {"a": ("a cook",)}
