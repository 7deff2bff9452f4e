"""Short runs of the Trainer. As a program, this does some in two processes: `runs.py DATASET FOLDER`."""

import datetime
import multiprocessing
import os
import sys
from pathlib import Path

import torch
import transformers

import shardkit
from shardkit.readers.transformers import Trainer
from tests.trainer.models import tiny


def arguments(folder, kind=transformers.TrainingArguments, **changes):
    quiet = {"report_to": "none", "disable_tqdm": True, "logging_strategy": "no", "save_strategy": "no"}
    # Adam would hide a gradient of the wrong scale, and enlarge rounding errors.
    plain = {"use_cpu": True, "optim": "sgd", "learning_rate": 0.1, "max_grad_norm": 0, "seed": 5}
    sizes = {"per_device_train_batch_size": 4, "per_device_eval_batch_size": 4}
    return kind(str(folder), **quiet | plain | sizes | changes)


class Run:
    """Trains at once. `seen` has the input_ids of each of the model's calls, and `weights` what it ends with."""

    def __init__(self, data, folder, resume=None, dropout=0.0, callbacks=None, **changes):
        model, self.seen = tiny("LlamaForCausalLM", attention_dropout=dropout), []
        model.register_forward_pre_hook(self._note, with_kwargs=True)
        self.trainer = Trainer(model, arguments(folder, **changes), train_dataset=data, callbacks=callbacks)
        self.trainer.train(resume and (resume is True or str(resume)))
        self.weights = torch.nn.utils.parameters_to_vector(model.parameters()).detach()

    def _note(self, model, _, inputs):
        self.seen.append(inputs["input_ids"].tolist())


SAVING = {"save_strategy": "steps", "save_steps": 1}


def rank_of_two(rank, path, folder):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo")
    torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", datetime.timedelta(seconds=280), 2, rank)
    ds, report = shardkit.open(path), {}
    shared = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "num_train_epochs": 2}
    shared |= {"ddp_backend": "gloo", "ddp_find_unused_parameters": False}
    for name, resume in [("two", None), ("again", folder / "two/checkpoint-2"), ("wider", folder / "one/checkpoint-4")]:
        run = Run(ds, folder / name, resume, **shared, **SAVING)
        report[name] = {"seen": run.seen, "weights": run.weights}
        torch.distributed.barrier()
    for size in (4, 5, 7):  # of the last batch, the ranks have 4 and 3 real rows, 3 and none, and 7 and 2
        args = arguments(folder, per_device_eval_batch_size=size, ddp_backend="gloo")
        result = Trainer(tiny("LlamaForCausalLM"), args).predict(ds)
        report[size] = result.predictions, result.label_ids, result.metrics["test_loss"]
    torch.save(report, folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    tiny("LlamaForCausalLM")  # the ranks are forked, so that they share the imports
    context = multiprocessing.get_context("fork")
    ranks = [context.Process(target=rank_of_two, args=(n, *map(Path, sys.argv[1:])), daemon=True) for n in range(2)]
    for process in ranks:
        process.start()
    for process in ranks:
        process.join(290)
    sys.exit(any(process.exitcode != 0 for process in ranks))
