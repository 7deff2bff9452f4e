"""Building datasets, and the interface for writing a recipe."""

from shardkit._errors import InputError
from shardkit._format.fields import Field, Window, narrowest
from shardkit.builders._engine.build import build
from shardkit.builders._job import Job
from shardkit.builders._recipe import Piece, Recipe, Row
from shardkit.builders._settings import Settings, setting
from shardkit.builders._sources.input import Accepts, File, Input

__all__ = [
    "Accepts",
    "Field",
    "File",
    "Input",
    "InputError",
    "Job",
    "Piece",
    "Recipe",
    "Row",
    "Settings",
    "Window",
    "build",
    "narrowest",
    "setting",
]
