"""Class labels, as a part of an objective."""

from shardkit.builders._recipes import _labels
from shardkit.builders._recipes.objectives.components import Component


class Labels(_labels.Labels, Component):
    pass
