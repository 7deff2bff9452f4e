"""A loader's rank, in a process that has loaded torch."""

import sys

from shardkit._errors import UsageError


def torch_ranks(given: tuple[int, int] | None) -> tuple[int, int]:
    data, group = sys.modules.get("torch.utils.data"), sys.modules.get("torch.distributed")
    if not given and data and (worker := data.get_worker_info()) and worker.num_workers > 1:
        raise UsageError("each DataLoader worker would give the same batches; a Loader needs no DataLoader around it")
    if not (group and group.is_available() and group.is_initialized()):
        return given or (0, 1)
    found = group.get_rank(), group.get_world_size()
    # Fewer ranks than processes is how model parallelism, or evaluation on one rank, looks.
    if given and given != found and (given[1] == found[1] or found[1] % given[1]):
        raise UsageError(
            f"the loader is rank {given[0]} of {given[1]}, but the process group says {found[0]} of {found[1]}; "
            "leave out rank and world_size"
        )
    return given or found
