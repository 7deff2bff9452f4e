"""The families of models whose pictures the recipe knows. Each has a module here, and one beside the finish."""

from shardkit.builders._recipes.chat.families.idefics3 import Idefics3
from shardkit.builders._recipes.chat.families.llava import Llava
from shardkit.builders._recipes.chat.families.qwen2_vl import Qwen2VL

FAMILIES = {family.name: family for family in (Idefics3, Qwen2VL, Llava)}
