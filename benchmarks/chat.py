"""The chat recipe beside SmolVLM's and SmolLM2's processors: host CPU, or with --model the ids and the loss."""

import argparse
import json
from functools import partial

import numpy as np
import torch
from PIL import Image
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, AutoProcessor, TrainingArguments

import shardkit
from benchmarks.common import cpu_seconds, machine, scratch, shared_folder, table
from benchmarks.floor import loader_cpu
from shardkit import builders
from shardkit.readers.transformers import Trainer

SMOLVLM, SMOLLM = "HuggingFaceTB/SmolVLM-256M-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = ["What is in this picture?", "Say it otherwise.", "And once more?", "Describe it.", "Anything else?"]
PACK, TARGET = 4096, 500


def conversations(with_pictures):
    """One for each COCO picture of the test data, whose captions are the answers. Each is (messages, picture paths)."""
    folder = shared_folder() / "corpus/images"
    coco = json.loads((folder / "captions_val2017.json").read_text())
    for image in (each for each in coco["images"] if (folder / each["file_name"]).exists()):
        captions = [each["caption"].strip() for each in coco["annotations"] if each["image_id"] == image["id"]]
        turns = [
            turn
            for pair in zip(QUESTIONS, captions, strict=False)
            for turn in zip(("user", "assistant"), pair, strict=True)
        ]
        messages = [
            {"role": role, "content": [{"type": "text", "text": text}] if with_pictures else text}
            for role, text in turns
        ]
        if with_pictures:
            messages[0]["content"].insert(0, {"type": "image"})
        yield messages, [str(folder / image["file_name"])] * with_pictures


def built(folder, name, chats, **settings):
    folder.mkdir()
    (folder / "chats.jsonl").write_text("\n".join(json.dumps({"messages": a, "images": b}) for a, b in chats))
    builders.build(
        folder / "chats.jsonl", folder / "out", recipe="chat", settings={"processor": name, **settings}, workers=0
    )
    return shardkit.open(folder / "out")


def usual_batch(processor, chats):
    """As a collate function does it."""
    texts = [processor.apply_chat_template(messages, tokenize=False) for messages, _ in chats]
    images = [[Image.open(path).convert("RGB") for path in paths] for _, paths in chats]
    return processor(text=texts, **{"images": images} if any(images) else {}, padding=True, return_tensors="pt")


def agreement(ds, processor, model, chats, losses):
    """How many conversations have equal ids, and our loss and the processor's on the first few."""
    equal, found, weights = 0, [], []
    for row, chat in zip(sorted(range(len(ds)), key=lambda row: ds.describe(row)["position"]), chats, strict=True):
        stored, theirs = ds[row], usual_batch(processor, [chat])
        length = int(stored["tokens/length"])
        equal += stored["tokens"][:length].tolist() == theirs["input_ids"][0].tolist()
        if len(found) < losses:
            ours = ds.finish({key: torch.from_numpy(np.array(value))[None] for key, value in stored.items()})
            with torch.no_grad():
                labels = ours["labels"][:, :length]
                found.append([model(**ours).loss.item(), model(**theirs, labels=labels).loss.item()])
            weights.append(int((labels >= 0).sum()))
    ours, theirs = np.average(found, 0, weights)
    return [f"{equal} of {len(chats)}", len(found), f"{ours:.4f}", f"{theirs:.4f}", f"{ours / theirs - 1:+.2%}"]


def fine_tuned(folder, name, model, chats, steps):
    """The loss of each step on one pack. Pictures are one tile each, and only the last layer learns."""
    ds = built(folder, name, chats[:1], longest_edge=512)
    model.requires_grad_(False).get_decoder().layers[-1].requires_grad_(True)
    quiet = {"report_to": "none", "disable_tqdm": True, "save_strategy": "no", "logging_steps": 1}
    args = TrainingArguments(str(folder), max_steps=steps, per_device_train_batch_size=1, learning_rate=3e-4, **quiet)
    trainer = Trainer(model, args, train_dataset=shardkit.Loader(ds, 1, pack=256))
    trainer.train()
    return ", ".join(f"{entry['loss']:.2f}" for entry in trainer.state.log_history[:steps])


def host_cpu(folder, name, processor, chats, quick):
    """The least of three rounds, in which both take turns."""
    ds, threads = built(folder, name, chats * (1 if quick else 20)), torch.get_num_threads()
    usual = torch.utils.data.DataLoader(chats, 2, collate_fn=partial(usual_batch, processor))
    steps, rounds = 2 if quick else 300, []
    torch.set_num_threads(1)  # as in a DataLoader's worker
    for _ in range(1 if quick else 3):
        before = cpu_seconds()
        for batch in usual:
            returned = sum(value.nbytes for value in batch.values()) / len(batch["input_ids"])
        usual_s = (cpu_seconds() - before) / len(chats)
        rounds.append([usual_s, loader_cpu(folder / "out", steps, batch_size=16), packed_cpu(ds, steps)])
    torch.set_num_threads(threads)
    usual_us, *ours_us = 1e6 * np.min(rounds, 0)
    stored_kb = (
        sum(path.stat().st_size for path in (folder / "out/shards").rglob("*") if path.is_file()) / len(ds) / 1e3
    )
    costs = [f"{us:,.1f} ({usual_us / us:,.0f}x)" for us in ours_us]
    return [f"{usual_us:,.0f}", *costs, f"{returned / 1e3:,.0f}", f"{stored_kb:,.1f}"]


def packed_cpu(ds, steps):
    """For each conversation."""
    batches = iter(shardkit.Loader(ds, 4, pack=PACK))
    for _ in range(steps // 10):
        next(batches)
    before = cpu_seconds()
    rows = sum(int(next(batches)["valid"].sum()) for _ in range(steps))
    return (cpu_seconds() - before) / rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", action="store_true", help="compare the ids and losses instead")
    parser.add_argument("--losses", type=int, default=3, help="conversations with a picture whose loss is compared")
    parser.add_argument("--quick", action="store_true", help="a smoke run at toy size")
    args, lines = parser.parse_args(), []
    for name, kind in ((SMOLVLM, AutoModelForImageTextToText), (SMOLLM, AutoModelForCausalLM)):
        chats = list(conversations(name == SMOLVLM))[: 2 if args.quick else None]
        processor = AutoProcessor.from_pretrained(name)
        with scratch() as root:
            if args.model:
                model = kind.from_pretrained(name, dtype=torch.float32)
                losses = 1 if args.quick else args.losses if name == SMOLVLM else len(chats)
                same = agreement(built(root / "each", name, chats), processor, model, chats, losses)
                lines.append([name, *same, fine_tuned(root / "tuned", name, model, chats, 3)])
            else:
                lines.append([name, *host_cpu(root / "many", name, processor, chats, args.quick)])
    if args.model:
        losses = ["Losses compared", "Our loss", "The processor's", "Difference", "Loss in the Trainer"]
        return table(["Model", "Equal ids", *losses], lines)
    print(machine(), end="\n\n")
    cpu = ["Processor in a DataLoader, CPU us", "Loader, CPU us", "With pack, CPU us"]
    table(["An example", *cpu, "The processor returns, kB", "Stored, kB"], lines)
    print(f"The target with pictures is {TARGET}x.")


if __name__ == "__main__":
    main()
