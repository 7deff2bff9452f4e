"""A small Reserve-style contrastive model in JAX, over every device. Run it again and it resumes.

    python train_jax.py DATASET CHECKPOINTS --steps 200

From the sound and the frame at each MASK, the model picks the masked words from among the example's other targets.
The dataset needs a validation split (`shardkit build --holdout`). Needs optax and orbax-checkpoint.
"""

import argparse
import json
from pathlib import Path

import jax
import jax.numpy as jnp
import optax
import orbax.checkpoint as ocp
from jax.sharding import NamedSharding, PartitionSpec

import shardkit
from shardkit.readers.jax import batches

MASK, WIDTH = 3, 32
optimizer = optax.adam(1e-2)


def initial_params(ds, seed):
    inputs = {
        "words": len(json.loads(ds.asset("tokenizer.json"))["model"]["vocab"]),
        "audio": ds.settings["num_mels"] + 1,
        "frame": 3 * ds.settings["vit_patch_size"] ** 2,
        "joint": WIDTH,
    }
    keys = jax.random.split(jax.random.key(seed), len(inputs))
    return {
        name: jax.random.normal(key, (n, WIDTH)) / n**0.5 for key, (name, n) in zip(keys, inputs.items(), strict=True)
    }


def losses(params, ds, stored):
    """The summed loss of a stored batch, and the number of targets in it."""
    batch = ds.finish(stored)  # inside jit, so it runs on the accelerator
    examples, segments = batch["video_src_index"].shape
    audio = batch["audio_clips"].reshape(examples, -1, ds.settings["audio_seq_length"], len(params["audio"]))
    heard = jax.nn.relu(audio.mean(2) @ params["audio"])
    seen = batch["images"].reshape(examples, segments, -1, len(params["frame"])).mean(2) @ params["frame"]
    spans = (heard + 0.1 * seen.repeat(heard.shape[1] // segments, axis=1)) @ params["joint"]
    words = batch["text_spans"]
    targets = (params["words"][words] * (words > 0)[..., None]).sum(2)

    # A MASK's text_ptr names its row of text_spans, and its audio_ptr the audio span in which they were said.
    tokens, audio_ptr, text_ptr = (
        jnp.concatenate([batch["text2audio" + key], batch["audio2text" + key]], 1).reshape(examples, 1, -1)
        for key in ("", "/audio_ptr", "/text_ptr")
    )
    points = (tokens == MASK) & (text_ptr == jnp.arange(words.shape[1])[:, None])
    usable = points.any(2) & (words[..., 0] > 0) & batch["valid"][:, None]
    queries = jax.nn.one_hot((points * audio_ptr).sum(2), spans.shape[1]) @ spans
    scores = jnp.where(usable[:, None], queries @ targets.swapaxes(1, 2) / WIDTH**0.5, -1e9)
    return -(jax.nn.log_softmax(scores).diagonal(axis1=1, axis2=2) * usable).sum(), usable.sum()


def mean_loss(params, ds, stored):
    total, count = losses(params, ds, stored)
    return total / jnp.maximum(count, 1)


@jax.jit(static_argnames="ds")
def train_step(state, ds, stored):
    updates, moments = optimizer.update(jax.grad(mean_loss)(state["params"], ds, stored), state["moments"])
    return {"params": optax.apply_updates(state["params"], updates), "moments": moments}


def held_out_loss(params, ds, batch_size, sharding):
    loader = shardkit.Loader(ds, batch_size, epochs=1, shuffle=False)
    sums = [jax.jit(losses, static_argnames="ds")(params, ds, stored) for stored in batches(loader, sharding)]
    return float(sum(total for total, _ in sums) / sum(count for _, count in sums))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("checkpoints", type=Path)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--batch-size", type=int, default=8)
    args = parser.parse_args()

    # On several hosts, call jax.distributed.initialize() first. Nothing else changes.
    mesh = jax.sharding.Mesh(jax.devices(), ("data",))
    sharding = NamedSharding(mesh, PartitionSpec("data"))
    train, validation = shardkit.open(args.dataset), shardkit.open(args.dataset, "validation")
    loader = shardkit.Loader(train, args.batch_size, seed=0)
    params = initial_params(train, seed=0)
    state = jax.device_put({"params": params, "moments": optimizer.init(params)}, NamedSharding(mesh, PartitionSpec()))

    def report():
        loss = held_out_loss(state["params"], validation, args.batch_size, sharding)
        print(f"step {loader.step}: held-out loss {loss:.6f}")

    with ocp.CheckpointManager(args.checkpoints.absolute()) as manager:
        if manager.latest_step() is not None:
            wanted = ocp.args.Composite(state=ocp.args.StandardRestore(state), loader=ocp.args.JsonRestore())
            saved = manager.restore(manager.latest_step(), args=wanted)
            state = saved.state
            loader.load_state_dict(saved.loader)
        report()
        stream = iter(batches(loader, sharding))
        while loader.step < args.steps:
            state = jax.block_until_ready(train_step(state, train, next(stream)))
            if loader.step % 100 == 0 or loader.step == args.steps:
                saving = {"state": ocp.args.StandardSave(state), "loader": ocp.args.JsonSave(loader.state_dict())}
                manager.save(loader.step, args=ocp.args.Composite(**saving))
                report()


if __name__ == "__main__":
    main()
