"""The schedule of `text_ratio`, the share of text in a batch of the `interleave` recipe, as training goes on."""

import math
import operator
from fractions import Fraction

from shardkit._errors import UsageError

__all__ = ["calculate_dynamic_decay_steps", "get_text_ratio"]


def get_text_ratio(
    global_step: int, decay_steps: int = 300, initial_ratio: float = 0.9, min_ratio: float = 0.0
) -> float:
    """The `text_ratio` to give `finish` at a step. It falls in steps of exactly 0.1, so 0.3 is never 0.2999.

    Args:
        global_step: the training step, from 0.
        decay_steps: the ratio falls by 0.1 after every so many steps.
        initial_ratio: the ratio at step 0.
        min_ratio: the ratio never falls below this.
    """
    decays = _whole("global_step", global_step, 0) // _whole("decay_steps", decay_steps, 1)
    ratio = _share("initial_ratio", initial_ratio) - Fraction(decays, 10)
    return float(max(ratio, _share("min_ratio", min_ratio)))


def calculate_dynamic_decay_steps(
    total_steps: int, steps_per_epoch: int | None = None, initial_ratio: float = 0.9, final_audio_portion: float = 0.2
) -> int:
    """The `decay_steps` for `get_text_ratio` that bring the ratio to 0 in time for a run of a given length.

    Args:
        total_steps: the length of the run.
        steps_per_epoch: if given, the ratio reaches 0 within the first epoch, whatever the length of the run.
        initial_ratio: the ratio at step 0.
        final_audio_portion: without `steps_per_epoch`, the share of the run, at its end, that has audio only.
    """
    decays = max(1, math.ceil(10 * _share("initial_ratio", initial_ratio)))
    if steps_per_epoch is not None:
        return max(1, _whole("steps_per_epoch", steps_per_epoch, 0) // decays)
    steps = _whole("total_steps", total_steps, 0) * (1 - _share("final_audio_portion", final_audio_portion))
    return max(1, steps // decays)


def _whole(name: str, value: int, low: int) -> int:
    try:
        if operator.index(value) >= low:
            return operator.index(value)
    except TypeError:
        pass
    raise UsageError(f"{name} is {value!r}, but must be a whole number of at least {low}")


def _share(name: str, value: float) -> Fraction:
    """The decimal that the caller meant: six places undo the error of a float32 too."""
    try:
        if 0 <= value <= 1:
            return Fraction(round(float(value) * 10**6), 10**6)
    except TypeError:
        pass
    raise UsageError(f"{name} is {value!r}, but must be a number from 0 to 1")
