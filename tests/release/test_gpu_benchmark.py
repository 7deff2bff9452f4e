"""`python -m benchmarks.gpu`, as it runs without a GPU."""

import pytest
import torch

import shardkit
from benchmarks import gpu

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")  # of torchvision's decoders


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)


def lines(output):
    return {tuple(cells[:2]): cells[2:] for cells in (line.strip("| ").split(" | ") for line in output.splitlines())}


def test_it_needs_no_files_and_labels_its_result(capsys):
    gpu.main(["--recipe", "image", "--no-compile"])
    output = capsys.readouterr().out
    assert output.startswith("NO GPU")
    for name in ("shardkit", "torchvision, libjpeg", "image"):
        assert float(lines(output)[name, "eager"][-1].replace(",", "")) > 0


def test_a_wrong_result_or_an_error_fails_the_run(capsys, monkeypatch):
    finish = shardkit.Dataset.finish

    def faulty(ds, stored, **options):
        batch = finish(ds, stored, **options)
        if torch.compiler.is_compiling():
            return {}
        return {key: values + 1 if torch.is_tensor(values) else values for key, values in batch.items()}

    monkeypatch.setattr(shardkit.Dataset, "finish", faulty)
    with pytest.raises(SystemExit, match="cls, eager: differs from NumPy by 1\ncls, compiled: ValueError"):
        gpu.main(["--recipe", "cls"])
    found = lines(capsys.readouterr().out)
    assert (found["cls", "eager"][1], found["cls", "compiled"][1]) == ("1 WRONG", "FAILED")


def test_a_folder_without_jpegs_is_refused(tmp_path):
    (tmp_path / "text.jpg").write_text("no picture")
    with pytest.raises(SystemExit, match="holds no JPEGs"):
        gpu.main([str(tmp_path)])
