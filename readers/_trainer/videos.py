"""One result for a video, from those for its clips and crops."""

import math
from collections.abc import Iterable, Sequence
from typing import Any

from shardkit._extras import require

torch: Any = require("torch", "transformers")


class Views(dict[str, Any]):
    """The model's arguments for the first clip and crop of some videos. `others` gives those for the rest."""

    others: Iterable[dict[str, Any]] = ()


def averaged(results: Sequence[tuple[Any, Any, Any]]) -> tuple[Any, Any, Any]:
    """Of what `prediction_step` gave for each view: the mean loss, the mean outputs, and the labels."""
    losses, outputs, (labels, *_) = zip(*results, strict=True)
    return _mean(losses), _mean(outputs, labels), labels


def _mean(views: Sequence[Any], labels: Any = None) -> Any:
    """With labels, the first output is logits. Their probabilities are averaged, as in VideoMAE and MMAction2."""
    if isinstance(views[0], tuple | list):
        return tuple(_mean(each, None if at else labels) for at, each in enumerate(zip(*views, strict=True)))
    if not (torch.is_tensor(views[0]) and views[0].is_floating_point()):
        return views[0]
    values = torch.stack(views).float()
    if not torch.is_tensor(labels) or values.ndim != 3:
        return values.mean(0)
    if labels.is_floating_point():  # several labels, each with a probability of its own
        log_sigmoid = torch.nn.functional.logsigmoid
        return log_sigmoid(values).logsumexp(0) - log_sigmoid(-values).logsumexp(0)
    return values.log_softmax(2).logsumexp(0) - math.log(len(views))
