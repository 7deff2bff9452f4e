"""What a manifest says of the recipe that built it."""

from shardkit._format.manifest import Manifest


def built_in_recipe(manifest: Manifest) -> str | None:
    """The recipe's name, unless it is a custom recipe, which may have any name, or a Writer made the dataset."""
    return manifest.recipe if manifest.summary.get("request", {}).get("code") is None else None


def registered_recipe(manifest: Manifest) -> str | None:
    """The recipe's name, if an installed package had registered it under that name when the dataset was built."""
    return manifest.recipe if manifest.summary.get("request", {}).get("registered") else None


def shows_other_rows(manifest: Manifest) -> bool:
    """Whether a row's views may hold data of its shard's other rows, such as a negative or `random_text`."""
    is_pooled = manifest.recipe == "reserve" and not (
        manifest.settings.get("text") and {*manifest.shards["split"]} == {"train"}
    )
    return bool(manifest.schema.vias or is_pooled or manifest.summary.get("draws_by_shard"))
