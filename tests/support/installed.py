"""Each build reads the metadata of every installed package, which is most of the time of a toy one."""

import sys
from functools import cache
from importlib import metadata


def remember_what_is_installed():
    """From now on, this process reads it again only for another `sys.path`."""

    def remembered(look_up):
        kept = cache(lambda _path, *arguments, **options: look_up(*arguments, **options))
        return lambda *arguments, **options: kept(tuple(sys.path), *arguments, **options)

    metadata.version, metadata.entry_points = remembered(metadata.version), remembered(metadata.entry_points)
