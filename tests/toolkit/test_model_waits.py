"""What could stall a build that runs a model."""

import socket
from concurrent.futures import ThreadPoolExecutor

import torch
import transformers

from shardkit.builders import models
from tests.support.hub import use_hub
from tests.trainer.models import tiny


def test_a_cached_model_loads_while_the_hub_says_nothing(tmp_path, monkeypatch):
    repository, commit, model = tmp_path / "models--own--tiny", "0" * 40, tiny("BertModel")
    model.save_pretrained(repository / "snapshots" / commit)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    monkeypatch.setattr("shardkit.builders._features.revisions.HUB_WAIT_S", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent, ThreadPoolExecutor(1) as pool:
        use_hub(monkeypatch, f"http://127.0.0.1:{silent.getsockname()[1]}")
        loading = pool.submit(models.load_model, transformers.AutoModel, "own/tiny", cache_dir=str(tmp_path))
        try:
            assert torch.equal(loading.result(100).pooler.dense.weight, model.pooler.dense.weight)
        finally:
            silent.close()


def test_a_thread_that_finds_its_model_loaded_starts_no_pool_of_its_own(tmp_path):
    def load():
        models.load_model(transformers.AutoModel, str(tmp_path))
        return torch.get_num_threads()

    tiny("BertModel").save_pretrained(tmp_path)
    load()
    torch.set_num_threads(2)
    with ThreadPoolExecutor(1) as pool:
        found = pool.submit(load).result()
    torch.set_num_threads(1)
    assert found == 1
