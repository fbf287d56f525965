"""The variables by which torchrun tells each rank where it is. rigrun starts ranks itself."""

import math

DIFFERING = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_PORT", "MASTER_ADDR")
"""Those that suites read, and that may differ between a cell's workers."""


def envs(ranks: int, nodes: int, address: str, port: int, name: str) -> list[dict[str, str]]:
    """Each rank's variables, with the ranks spread evenly over the nodes."""
    each = math.ceil(ranks / nodes)
    used = math.ceil(ranks / each)
    found = []
    for rank in range(ranks):
        node, local = divmod(rank, each)
        env = {
            "MASTER_ADDR": address,
            "MASTER_PORT": port,
            "WORLD_SIZE": ranks,
            "RANK": rank,
            "ROLE_WORLD_SIZE": ranks,
            "ROLE_RANK": rank,
            "GROUP_WORLD_SIZE": used,
            "GROUP_RANK": node,
            "LOCAL_WORLD_SIZE": min(each, ranks - node * each),
            "LOCAL_RANK": local,
            "TORCHELASTIC_RUN_ID": name,
            "TORCHELASTIC_RESTART_COUNT": 0,
            "TORCHELASTIC_MAX_RESTARTS": 0,
            "TORCHELASTIC_USE_AGENT_STORE": False,
        }
        if each == 1 < nodes:
            # torchrun's defaults for its flags, for a command that is itself a torchrun.
            env |= {"PET_NNODES": used, "PET_NODE_RANK": node}
            env |= {"PET_MASTER_ADDR": address, "PET_MASTER_PORT": port}
        found.append({variable: str(value) for variable, value in env.items()})
    return found
