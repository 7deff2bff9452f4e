import numpy as np
import pytest

from shardkit import ShardkitError
from shardkit.readers.schedule import calculate_dynamic_decay_steps, get_text_ratio


def test_each_stage_is_an_exact_tenth():
    stages = [0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.0, 0.0]
    assert [get_text_ratio(step) for step in range(0, 3300, 300)] == stages
    assert [get_text_ratio(step) for step in range(299, 3300, 300)] == stages
    assert get_text_ratio(np.int32(40), 10, np.float32(0.7)) == 0.3
    assert get_text_ratio(10**6, min_ratio=0.2) == 0.2


@pytest.mark.parametrize(("ratio", "stages"), [*((n / 10, n) for n in range(1, 11)), (0.05, 1), (0.85, 9)])
def test_the_ratio_reaches_zero_just_in_time(ratio, stages):
    decay = calculate_dynamic_decay_steps(10**6, steps_per_epoch=2520, initial_ratio=ratio)
    assert decay == 2520 // stages
    assert get_text_ratio(2519, decay, ratio) > get_text_ratio(2520, decay, ratio) == 0


def test_the_final_portion_is_exact():
    assert calculate_dynamic_decay_steps(11250) == 1000
    assert calculate_dynamic_decay_steps(900, final_audio_portion=0.9) == 10  # in floats, 900 * (1 - 0.9) is 89.99...
    assert calculate_dynamic_decay_steps(3) == 1
    assert calculate_dynamic_decay_steps(100, initial_ratio=0) == 80


@pytest.mark.parametrize("wrong", [(-1,), (1.5,), (0, 0), (0, 1, 9), (0, 1, float("nan")), (0, 1, "0.9")])
def test_wrong_arguments(wrong):
    with pytest.raises(ShardkitError, match="must be"):
        get_text_ratio(*wrong)
