"""Stand in for an agent: `wake TOKEN` if it is stopped, and `sweep TOKEN` if it is dead."""

import shutil
import signal
from functools import partial

from . import process_tree
from .channel import scratch_folder


def main(args: list[str]) -> int:
    action, token = args[0], int(args[1])

    def is_ours(process: process_tree.Process) -> bool:
        mark = process.mark()
        return mark is not None and mark.token == token

    if action == "wake":
        agents = [
            p for p in process_tree.anywhere(is_ours) if p.mark() == process_tree.Mark(token, 0)
        ]
        process_tree.send(agents, lambda _: signal.SIGCONT)
    else:
        process_tree.end(partial(process_tree.anywhere, is_ours))
        shutil.rmtree(scratch_folder(token), ignore_errors=True)
    return 0
