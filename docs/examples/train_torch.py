"""A small Reserve-style contrastive model in PyTorch, with DDP. Run it again and it resumes.

    torchrun --nproc-per-node 2 train_torch.py DATASET CHECKPOINT.pt --steps 200

From the sound and the frame at each MASK, the model picks the masked words from among the example's other targets.
The dataset needs a validation split (`shardkit build --holdout`).
"""

import argparse
import json
import os
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import shardkit
from shardkit.readers.torch import batches

MASK, WIDTH = 3, 32


class Model(nn.Module):
    def __init__(self, ds):
        super().__init__()
        self.span_frames = ds.settings["audio_seq_length"]
        self.words = nn.Embedding(len(json.loads(ds.asset("tokenizer.json"))["model"]["vocab"]), WIDTH, padding_idx=0)
        self.words.weight.data *= 0.05
        self.audio = nn.Linear(ds.settings["num_mels"] + 1, WIDTH)
        self.frame = nn.Linear(3 * ds.settings["vit_patch_size"] ** 2, WIDTH)
        self.joint = nn.Linear(WIDTH, WIDTH)

    def forward(self, batch):
        """The summed loss of a finished batch, and the number of targets in it."""
        segments = batch["video_src_index"].shape[1]
        heard = self.audio(batch["audio_clips"].unflatten(1, (-1, self.span_frames)).mean(2)).relu()
        seen = self.frame(batch["images"].unflatten(1, (segments, -1)).mean(2))
        spans = self.joint(heard + 0.1 * seen.repeat_interleave(heard.shape[1] // segments, dim=1))
        words = batch["text_spans"]
        targets = self.words(words).sum(2)

        # A MASK's text_ptr names its row of text_spans, and its audio_ptr the audio span in which they were said.
        tokens, audio_ptr, text_ptr = (
            torch.cat([batch["text2audio" + key], batch["audio2text" + key]], 1).flatten(1)[:, None]
            for key in ("", "/audio_ptr", "/text_ptr")
        )
        points = (tokens == MASK) & (text_ptr == torch.arange(words.shape[1], device=words.device)[:, None])
        usable = points.any(2) & (words[..., 0] > 0) & batch["valid"][:, None]
        queries = spans.take_along_dim((points * audio_ptr).sum(2, keepdim=True), 1)
        scores = (queries @ targets.mT / WIDTH**0.5).masked_fill(~usable[:, None], -1e9)
        return -(scores.log_softmax(2).diagonal(dim1=1, dim2=2) * usable).sum(), usable.sum()


@torch.no_grad()
def report(model, ds, batch_size, device, step):
    loader = shardkit.Loader(ds, batch_size, epochs=1, shuffle=False)
    sums = sum(torch.stack(model(ds.finish(stored))) for stored in batches(loader, device))
    dist.all_reduce(sums)
    if dist.get_rank() == 0:
        print(f"step {step}: held-out loss {sums[0] / sums[1]:.6f}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("checkpoint", type=Path)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--batch-size", type=int, default=8)
    args = parser.parse_args()

    device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if torch.cuda.is_available() else "cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    train, validation = shardkit.open(args.dataset), shardkit.open(args.dataset, "validation")
    loader = shardkit.Loader(train, args.batch_size, seed=0)  # takes its rank from the process group
    torch.manual_seed(0)
    model = Model(train).to(device)
    parts = {"model": model, "optimizer": torch.optim.Adam(model.parameters(), 1e-2), "loader": loader}
    if args.checkpoint.exists():
        for name, state in torch.load(args.checkpoint, map_location="cpu").items():
            parts[name].load_state_dict(state)
    parallel = nn.parallel.DistributedDataParallel(model)

    report(model, validation, args.batch_size, device, loader.step)
    finish = torch.compile(train.finish, fullgraph=True, disable=device.type == "cpu")  # a CPU gains nothing by it
    stream = iter(batches(loader, device))
    while loader.step < args.steps:
        total, count = parallel(finish(next(stream)))  # finish runs on the tensors' device
        dist.all_reduce(count)  # the mean over the global batch, whatever the number of ranks
        parts["optimizer"].zero_grad()
        (total * dist.get_world_size() / count.clamp(min=1)).backward()
        parts["optimizer"].step()
        if loader.step % 100 == 0 or loader.step == args.steps:
            if dist.get_rank() == 0:
                partial = args.checkpoint.with_suffix(".partial")
                torch.save({name: part.state_dict() for name, part in parts.items()}, partial)
                partial.replace(args.checkpoint)
            report(model, validation, args.batch_size, device, loader.step)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
