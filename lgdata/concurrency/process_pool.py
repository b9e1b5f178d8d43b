"""A process pool whose workers never outlive their parent."""

import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from lgdata.errors import Argument, LgdataError

_PARENT_POLL_INTERVAL_SECONDS = 0.2
# The parent handles Ctrl-C and Slurm's preemption signal. Windows has no SIGUSR2.
_IGNORED_SIGNAL_NAMES = ("SIGINT", "SIGUSR2")
_WORKER_ENVIRONMENT = {
    **dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1"),
    "OPENCV_FOR_THREADS_NUM": "1",
    "LOKY_MAX_CPU_COUNT": "1",
    # Otherwise glibc returns each batch's memory to the kernel, and the next batch page-faults.
    "MALLOC_TRIM_THRESHOLD_": str(512 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_ARENA_MAX": "1",  # Otherwise each reader thread keeps a heap of its own.
}


def map_in_process_pool[R](
    function: Callable[..., R],
    argument_tuples: Sequence[tuple[Any, ...]],
    worker_count: int,
    *,
    single_threaded: bool = True,
    on_submitted: Callable[[], None] | None = None,
) -> Iterator[R]:
    """Call `function` with each of `argument_tuples` in `worker_count` processes.

    Results are yielded in order. With `single_threaded`, the numerical libraries of each worker
    are limited to one thread. This process calls `on_submitted` while the workers are busy.
    """
    import loky

    environment = _WORKER_ENVIRONMENT if single_threaded else None
    executor = loky.ProcessPoolExecutor(
        worker_count, initializer=_initialize_worker, initargs=(os.getpid(),), env=environment
    )
    try:
        futures = deque(executor.submit(function, *arguments) for arguments in argument_tuples)
        if on_submitted:
            on_submitted()
        while futures:
            yield futures.popleft().result()  # Removing the future releases its result's memory.
    except loky.BrokenProcessPool as error:
        raise LgdataError(
            t"A worker died, possibly because it ran out of memory. Finished work is kept: "
            t"run the same command again, and reduce {Argument('workers')} if this recurs."
        ) from error
    finally:
        executor.shutdown(kill_workers=True)


def _initialize_worker(parent_pid: int) -> None:
    from tqdm import tqdm

    # tqdm's default lock is a semaphore, which a killed worker would leak.
    tqdm.set_lock(threading.RLock())
    for signal_number in signal.Signals:
        if signal_number.name in _IGNORED_SIGNAL_NAMES:
            signal.signal(signal_number, signal.SIG_IGN)
    threading.Thread(target=_exit_when_orphaned, args=(parent_pid,), daemon=True).start()


def _exit_when_orphaned(parent_pid: int) -> None:
    """Exit once `parent_pid` has ended: a parent that gets SIGKILL cannot stop its workers."""
    while os.getppid() == parent_pid:
        time.sleep(_PARENT_POLL_INTERVAL_SECONDS)
    os._exit(1)
