"""A Loader's saved state: what it holds, and the checks that it fits the loader that loads it."""

from collections.abc import Iterable, Mapping, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any

import numpy as np

from shardkit._errors import ShardkitError, UsageError
from shardkit.readers._dataset import Dataset
from shardkit.readers._options import MAX_STEP, whole_number
from shardkit.readers._order import ORDER_VERSION

if TYPE_CHECKING:
    from shardkit.readers._loader import Loader


_PASS = ", pass "


def state_of(loader: "Loader") -> dict[str, Any]:
    """Neither the identity nor the pass has a key of its own: a checkpoint is often restored into the shape of a fresh
    state, so every state of a loader, from any release, needs the same keys."""
    state = _compared(loader, loader.step) | {"dataset": " ".join(dataset._identity for dataset in loader._datasets)}
    return state | {"split": f"{state['split']}{_PASS}{loader._pass + 1}"} if loader._pass else state


def load_state(loader: "Loader", state: Mapping[str, Any]) -> None:
    saved, before, given = _SavedState(state), loader.dataset, loader._given
    datasets = saved.datasets(loader._datasets, _compared(loader, saved.step))
    try:
        if datasets != loader._datasets or saved.order_version != given.order_version:
            loader._given = given._replace(order_version=saved.order_version)
            loader._use(loader._mix._with(datasets) if loader._mix else datasets[0])
        saved.check_order(_compared(loader, saved.step), loader._order.steps)
    except ShardkitError:
        loader._given = given
        loader._use(before)
        raise
    loader.seek(saved.step)
    loader._pass = saved.passes


def _compared(loader: "Loader", step: int) -> dict[str, Any]:
    datasets, phases = loader._datasets, loader._mix._phases if loader._mix else None
    selections = [dataset._selection_key for dataset in datasets]
    return {
        "dataset": " ".join(dataset.id for dataset in datasets),
        "split": " ".join(dataset.split for dataset in datasets),
        "version": [dataset.version for dataset in datasets],
        **({"selection": " ".join(key or "all" for key in selections)} if any(selections) else {}),
        **{key: value for key, value in deepcopy(loader._options._asdict()).items() if value is not None},
        # Only past weights are saved, so a resumed run may set others for the steps to come.
        **({"weights": [[at, *weights] for at, weights in phases if at < max(step, 1)]} if phases else {}),
        **({"per": "batch"} if loader._mix and loader._mix._per == "batch" else {}),
        "step": step,
    }


class _SavedState:
    """A state that is being loaded. `passes` counts those before the one that it is in.

    In the checks, `ours` is what the loader itself would save at that step.
    """

    def __init__(self, state: Mapping[str, Any]) -> None:
        if not isinstance(state, Mapping) or not all(key in state for key in ("order_version", "version", "step")):
            raise UsageError(f"this is not a loader's state: {state!r:.200}; pass what state_dict() gave")
        self._saved: dict[str, Any] = {
            key: value if isinstance(value, str) else np.asarray(value).tolist() for key, value in state.items()
        }
        self.step = whole_number("the state's step", self._saved["step"], 0, MAX_STEP)
        self.order_version: int = self._saved["order_version"]
        if self.order_version not in range(1, ORDER_VERSION + 1):
            raise ShardkitError(
                f"the saved state has order_version {self.order_version!r:.80}, which this shardkit does not know. "
                f"Upgrade it or, to go on in another order, pass start_step={self.step} and load no state"
            )
        self._identities = str(self._saved.get("dataset")).split()
        self._saved["dataset"] = " ".join(identity.partition("+")[0] for identity in self._identities)
        self._saved["split"], _, number = str(self._saved.get("split")).partition(_PASS)
        self.passes = int(number) - 1 if number.isdecimal() else 0

    def datasets(self, present: Sequence[Dataset], ours: Mapping[str, Any]) -> tuple[Dataset, ...]:
        """The loader's datasets, with their rows numbered as in the versions that the state was saved on."""
        saved, step = self._saved, self.step
        self._compare(ours, ("dataset", "split"))
        if not isinstance(saved["version"], list) or list(map(type, saved["version"])) != [int] * len(self._identities):
            raise UsageError(f"the state's version is {saved['version']!r:.80}; pass what state_dict() gave")
        if saved.get("selection") != ours.get("selection"):
            raise ShardkitError(
                "the saved state is of another selection of rows. Select the same rows in the same order or, if some "
                f"have been removed since, pass start_step={step} and load no state"
            )
        datasets = tuple(present)
        if saved["version"] != ours["version"]:
            from shardkit.readers._resumed import at_version

            datasets = tuple(map(at_version, present, saved["version"]))
        for dataset, identity in zip(datasets, self._identities, strict=True):
            if identity not in (dataset._identity, dataset.id):  # the first release saved only the id
                raise ShardkitError(
                    f"the saved state is of {identity}, but version {dataset.version} of {dataset._storage.where} is "
                    f"{dataset._identity}, a copy that was appended to differently, or changed in another way. Open "
                    f"the copy that the state is from or, to go on with these rows, pass start_step={step} and load "
                    "no state"
                )
        return datasets

    def check_order(self, ours: Mapping[str, Any], steps: int | None) -> None:
        """Refuse a loader with other options, or one whose pass of so many `steps` ends before the saved step."""
        self._compare(ours, [*ours, *self._saved])
        if steps is not None and self.step > (end := (self.passes + 1) * steps):
            raise ShardkitError(
                f"the saved state is at step {self.step}, but this loader ends at {end}, so the state is "
                "from a copy of the data with more rows; open that copy"
            )

    def _compare(self, ours: Mapping[str, Any], keys: Iterable[str]) -> None:
        for key in keys:
            if self._saved.get(key) != ours.get(key):
                raise ShardkitError(
                    f"the saved state has {key} {self._saved.get(key)!r}, but this loader has {ours.get(key)!r}. Make "
                    f"the loader as it was or, to go on in another order, pass start_step={self.step} and load no state"
                )
