"""Extracting chunks in a Slurm job array, through submitit."""

import logging
import os
import signal
import subprocess
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lgdata.building.chunks import Job, extract_chunk
from lgdata.building.local_executor import map_chunks
from lgdata.concurrency.progress import create_progress_bar
from lgdata.errors import Argument, LgdataError, format_list, require_extra
from lgdata.source import Shard

log = logging.getLogger(__name__)

_DEFAULT_WORKER_COUNT = 4
_MAX_FAILED_POLL_COUNT = 18
_POLL_INTERVAL_SECONDS = 10
_LOCAL_POLL_INTERVAL_SECONDS = 1
_MAX_REQUEUE_COUNT = 20  # After a job reaches its time limit.
# These configure the connection to Slurm. Its other variables describe the caller's allocation.
_INHERITED_VARIABLES = ("SLURM_CONF", "SLURM_JWT", "SLURM_CLUSTERS")
_SQUEUE_COMMAND = ["squeue", "--me", "--all", "--array", "--noheader", "--format=%i"]


@dataclass(frozen=True)
class Slurm:
    """How to run a build as a job array. `workers` of `build` is then the CPU count per job.

    Attributes:
        jobs: The size of the job array.
        partition: The partition, or None for the cluster's default.
        minutes: The time limit of each job.
        parameters: Other `sbatch` options, by name. The value of a flag is `""`.
        cluster: `"slurm"`, or `"local"` to run the same jobs on this machine.
    """

    jobs: int = 16
    partition: str | None = None
    minutes: int = 120
    parameters: dict[str, str] = field(default_factory=dict)
    cluster: str = "slurm"


@dataclass(frozen=True)
class _ArrayTask:
    """The callable that one job of the array runs."""

    job: Job
    chunks: Sequence[Shard]
    worker_count: int

    def __call__(self) -> None:
        # Slurm preempts a job by sending SIGTERM to every process, which submitit ignores. The
        # workers must inherit that, or their termination would be recorded as the job's result.
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        for _ in map_chunks(
            extract_chunk, self.job, self.chunks, self.worker_count, has_small_results=True
        ):
            pass

    def checkpoint(self) -> Any:
        """Requeue the job on preemption or at its time limit. Cached chunks are then skipped."""
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self)


def run_on_slurm(
    job: Job, chunks: Sequence[Shard], worker_count: int | None, slurm: Slurm, log_directory: Path
) -> None:
    """Submit `chunks` as a job array with `worker_count` cores per job, and wait for it to end."""
    require_extra("slurm", "submitit")
    import submitit

    worker_count = worker_count or _DEFAULT_WORKER_COUNT
    job_count = min(slurm.jobs, len(chunks))
    try:
        executor = submitit.AutoExecutor(
            log_directory, cluster=slurm.cluster, slurm_max_num_timeout=_MAX_REQUEUE_COUNT
        )
        executor.update_parameters(
            name=f"lgdata-{job.source}",
            timeout_min=slurm.minutes,
            cpus_per_task=worker_count,
            slurm_partition=slurm.partition,
            slurm_array_parallelism=job_count,
            # Since Slurm 22.05, srun may not inherit this option from sbatch.
            slurm_srun_args=[f"--cpus-per-task={worker_count}"],
            slurm_additional_parameters={
                key.lstrip("-"): value or True for key, value in slurm.parameters.items()
            },
        )
        tasks = [
            _ArrayTask(job, chunks[index::job_count], worker_count) for index in range(job_count)
        ]
        with _unset_allocation_variables():
            slurm_jobs = executor.submit_array(tasks)
    except (RuntimeError, FileNotFoundError) as error:
        raise LgdataError(
            t"Slurm did not accept the jobs: {error}\nWithout Slurm, use {Argument('shard')}."
        ) from error
    log.info(
        "Submitted %d jobs, starting at %s. Their logs are in %s",
        job_count,
        slurm_jobs[0].job_id,
        log_directory,
    )
    with create_progress_bar("Slurm", job_count, "jobs") as progress_bar:
        while unfinished_count := _poll_unfinished_count(slurm_jobs, slurm):
            progress_bar.update(job_count - unfinished_count - progress_bar.n)
        progress_bar.update(job_count - progress_bar.n)
    for slurm_job in slurm_jobs:
        # The pickle contains labels, which must not persist after a subject leaves the source.
        slurm_job.paths.submitted_pickle.unlink(missing_ok=True)
    failed_job_logs = [
        str(slurm_job.paths.stderr)
        for slurm_job in slurm_jobs
        if not slurm_job.paths.result_pickle.exists() or slurm_job.exception()
    ]
    if failed_job_logs:
        raise LgdataError(
            f"{len(failed_job_logs)} of {job_count} jobs failed. Completed chunks are kept. See "
            f"these logs, and run the same command again:{format_list(failed_job_logs)}"
        )


@contextmanager
def _unset_allocation_variables() -> Iterator[None]:
    """Temporarily unset the variables of the caller's allocation, which jobs must not inherit."""
    names = [
        name
        for name in os.environ
        if name.startswith(("SLURM_", "SRUN_")) and not name.startswith(_INHERITED_VARIABLES)
    ]
    saved_variables = {name: os.environ.pop(name) for name in names}
    try:
        yield
    finally:
        os.environ.update(saved_variables)


def _poll_unfinished_count(slurm_jobs: Sequence[Any], slurm: Slurm) -> int:
    """Sleep for one poll interval, then return the number of `slurm_jobs` that have not ended.

    This calls `squeue`, because submitit calls `sacct`, which needs accounting to be enabled.
    """
    if slurm.cluster != "slurm":
        time.sleep(_LOCAL_POLL_INTERVAL_SECONDS)
        return sum(not slurm_job.done() for slurm_job in slurm_jobs)
    # squeue reads default filters and formats from SQUEUE_*, which could hide running jobs.
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith("SQUEUE_")
    }
    job_ids = {slurm_job.job_id for slurm_job in slurm_jobs}
    for _ in range(_MAX_FAILED_POLL_COUNT):
        time.sleep(_POLL_INTERVAL_SECONDS)
        result = subprocess.run(_SQUEUE_COMMAND, capture_output=True, text=True, env=environment)
        if result.returncode == 0:
            return len(job_ids & set(result.stdout.split()))
        if all(slurm_job.paths.result_pickle.exists() for slurm_job in slurm_jobs):
            return 0
        log.warning("squeue failed, retrying: %s", result.stderr.strip())
    raise LgdataError(
        t"squeue keeps failing: {result.stderr.strip()}\nThe jobs keep running. When they end, "
        t"run the command without {Argument('slurm')} to assemble the dataset."
    )
