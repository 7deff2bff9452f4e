"""Building datasets, and the interface for writing a recipe. `media`, `text` and `models` are its toolkit."""

from shardkit._errors import MachineError
from shardkit._failures import InputError
from shardkit._format.conforming import narrowest
from shardkit._format.fields import Field, Seed, Window
from shardkit._format.hashing import splitmix64, stable_hash
from shardkit.builders._build import build
from shardkit.builders._job import Job
from shardkit.builders._recipe import Piece, Recipe, Row
from shardkit.builders._settings import Settings, setting
from shardkit.builders._sources.census import Census, all_inputs, census, class_order
from shardkit.builders._sources.files import Accepts, File
from shardkit.builders._sources.finding import find_inputs
from shardkit.builders._sources.input import Input

__all__ = [
    "Accepts",
    "Census",
    "Field",
    "File",
    "Input",
    "InputError",
    "Job",
    "MachineError",
    "Piece",
    "Recipe",
    "Row",
    "Seed",
    "Settings",
    "Window",
    "all_inputs",
    "build",
    "census",
    "class_order",
    "find_inputs",
    "narrowest",
    "setting",
    "splitmix64",
    "stable_hash",
]
