"""Ctrl-C at a chosen input of a build."""

import pytest

from tests.support.toy_recipes import Numbers, build_numbers


def interrupt(inputs, out, at, **options):
    def load(self, item, job, load=Numbers.load):
        if item.name == at:
            raise KeyboardInterrupt
        return load(self, item, job)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Numbers, "load", load)
        build_numbers(inputs, out, **options)
