"""Training many runs, in worker processes where possible, and reusing the up-to-date ones."""

import logging
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cache
from logging.handlers import QueueHandler
from pathlib import Path
from queue import SimpleQueue

from lgdata.baselines.data import LoadedDataset, open_dataset
from lgdata.baselines.models.definition import Model
from lgdata.baselines.models.modules import is_module_instance
from lgdata.baselines.models.registry import find_model
from lgdata.baselines.records import RUN_RECORD_FILE, TrainingConfig, read_run_record
from lgdata.baselines.runs import Run, load_run
from lgdata.baselines.training.checkpoints import lock_training_directory
from lgdata.baselines.training.inputs import ComputeResources, load_training_inputs
from lgdata.baselines.training.isolation import isolate_run, needs_isolation
from lgdata.baselines.training.run_keys import compute_model_key, compute_run_key, is_run_current
from lgdata.baselines.training.train import train_and_save_run
from lgdata.baselines.warning_labels import label_warnings
from lgdata.concurrency.cpus import get_cpu_count
from lgdata.concurrency.process_pool import map_in_process_pool
from lgdata.concurrency.progress import create_progress_bar
from lgdata.errors import Argument, LgdataError
from lgdata.hub.location import Location
from lgdata.io.output_directory import OutputDirectory

log = logging.getLogger(__name__)

# Estimated peak memory of a worker process.
_BASE_BYTES_PER_WORKER = 700 << 20
_BYTES_PER_ROW = 1500
_MIN_EXTRA_WORKER_ROW_EPOCHS = 10**6  # A shorter training takes less than a worker's startup.


@dataclass(frozen=True, eq=False)
class TrainingRequest:
    """One run for `train_all`. `is_registered` means that `find_model` finds `model` by name."""

    config: TrainingConfig
    model: Model
    datasets: tuple[LoadedDataset, ...]
    output_directory: Path
    is_registered: bool
    label: str = ""  # A prefix for the warnings of this training.

    @property
    def is_portable(self) -> bool:
        """Whether a worker process can look up the model and open the datasets."""
        if not self.is_registered or any(dataset.is_in_memory for dataset in self.datasets):
            return False
        return self.model.callables == find_model(self.model.name).callables

    @property
    def requires_main_process(self) -> bool:
        """A user's object may not be picklable, and an image network uses every core itself."""
        return not self.is_portable or self.config.hyperparameters.side is not None


@dataclass(frozen=True)
class _Job:
    """The picklable arguments of one training."""

    config: TrainingConfig
    cache_key: str
    output_directory: Path
    device: str | None
    overwrite: bool
    label: str


def train_all(
    requests: Sequence[TrainingRequest], device: str | None, overwrite: bool, in_parallel: bool
) -> list[Run]:
    """Return the run of each of `requests`, and train those that are absent or out of date."""
    models = {id(request.model): request.model for request in requests}
    model_keys = {model_id: compute_model_key(model) for model_id, model in models.items()}
    jobs = [
        _Job(
            request.config,
            compute_run_key(request.config, model_keys[id(request.model)]),
            request.output_directory,
            device,
            overwrite,
            request.label,
        )
        for request in requests
    ]
    pending_jobs = {
        request: job
        for request, job in zip(requests, jobs, strict=True)
        if _needs_training(job, request.model)
    }
    for model in models.values():
        seeds = {
            request.config.hyperparameters.seed
            for request in pending_jobs
            if request.model is model
        }
        if len(seeds) > 1 and is_module_instance(model.module):
            log.warning(
                "Every seed of %s starts from the weights of that instance, and varies only the "
                "row order, dropout and augmentation. Pass its class to vary the weights too.",
                model.name,
            )
    for request in pending_jobs:
        directory = request.output_directory
        log.info("Training %s/%s", directory.parent.name, directory.name)
    # Trees come last: they can always move to a worker process, and a user's object cannot.
    for model_type in ("estimator", "network", "trees"):
        group = {
            request: job
            for request, job in pending_jobs.items()
            if request.model.model_type == model_type
        }
        _train_group(group, in_parallel and device in (None, "cpu"))
    return [_load_result(request, job) for request, job in zip(requests, jobs, strict=True)]


def _train_group(jobs: dict[TrainingRequest, _Job], in_parallel: bool) -> None:
    """Run `jobs`, whose models are of one type, so that a worker imports only one library."""
    parallel_requests = [
        request for request in jobs if in_parallel and not request.requires_main_process
    ]
    worker_count = _compute_worker_count(parallel_requests)
    if worker_count < 2:
        parallel_requests = []
    isolated_requests = []
    for request, job in jobs.items():
        if request in parallel_requests:
            continue
        if request.is_portable and needs_isolation(request.model):
            isolated_requests.append(request)
        else:
            _run_job(job, request.model, request.datasets, request.is_portable)
    if isolated_requests:
        arguments = [
            (jobs[request], _list_locations(request), log.getEffectiveLevel())
            for request in isolated_requests
        ]
        for records in map_in_process_pool(_train_in_worker, arguments, 1, single_threaded=False):
            _emit_log_records(records)
    if parallel_requests:
        arguments = [
            (jobs[request], _list_locations(request), logging.WARNING)
            for request in parallel_requests
        ]
        with create_progress_bar("training", len(arguments), "runs") as progress_bar:
            for records in map_in_process_pool(_train_in_worker, arguments, worker_count):
                _emit_log_records(records)
                progress_bar.update()


def _needs_training(job: _Job, model: Model) -> bool:
    """Return False if the run of `job` is up to date. Raise if it must not be overwritten."""
    output = OutputDirectory.from_path(job.output_directory)
    with output.hold_lock():
        record = output.read_existing_record(RUN_RECORD_FILE, read_run_record)
    if record is None:
        return True
    if is_run_current(record, job.config, model, job.cache_key):
        return False
    if not job.overwrite:
        cause = "on other data or with other hyperparameters"
        if record.task == job.config:
            cause = f"with another definition of {model.name}, or by another version of lgdata"
        raise LgdataError(
            t"{output.path} was trained {cause}. Choose another {Argument('out')}, "
            t"or pass {Argument('overwrite', True)} to retrain it."
        )
    return True


def _load_result(request: TrainingRequest, job: _Job) -> Run:
    model = None if request.is_portable else request.model
    run = load_run(request.output_directory, model=model)
    if not is_run_current(run, job.config, request.model, job.cache_key):
        raise LgdataError(
            t"Another process replaced the run {run.folder}. Choose another {Argument('out')}."
        )
    return isolate_run(run)


def _compute_worker_count(requests: Sequence[TrainingRequest]) -> int:
    """Return how many of `requests` can train at once, given the CPUs and the available memory."""
    import psutil

    row_counts = [sum(len(data.table) for data in request.datasets) for request in requests]
    max_row_count = max(row_counts, default=0)
    bytes_per_worker = _BASE_BYTES_PER_WORKER + _BYTES_PER_ROW * max_row_count
    memory_limit = psutil.virtual_memory().available // bytes_per_worker
    # One extra worker keeps a remainder of the requests from running beside idle CPUs.
    max_epochs = max(
        (request.config.hyperparameters.epochs or 1 for request in requests), default=0
    )
    is_long = max_row_count * max_epochs >= _MIN_EXTRA_WORKER_ROW_EPOCHS
    cpu_limit = get_cpu_count() + (1 if is_long and len(requests) % get_cpu_count() else 0)
    return min(cpu_limit, len(requests), memory_limit)


def _run_job(
    job: _Job, model: Model, datasets: Sequence[LoadedDataset], is_registered: bool
) -> None:
    output = OutputDirectory.from_path(job.output_directory)
    warning_context = label_warnings(job.label) if job.label else nullcontext()
    with warning_context, lock_training_directory(output.path):
        if _needs_training(job, model):  # The previous holder of the lock may have trained it.
            inputs = load_training_inputs(job.config, model, datasets)
            train_and_save_run(
                inputs,
                job.cache_key,
                output,
                ComputeResources(job.device),
                job.overwrite,
                is_registered,
            )


def _list_locations(request: TrainingRequest) -> list[Location]:
    return [dataset.location for dataset in request.datasets if dataset.location]


_open_cached_dataset = cache(open_dataset)


def _train_in_worker(
    job: _Job, locations: list[Location], log_level: int
) -> list[logging.LogRecord]:
    """Run `job`, and return its log records for the parent's handlers."""
    records: SimpleQueue[logging.LogRecord] = SimpleQueue()
    logger = logging.getLogger("lgdata")
    logger.handlers = [QueueHandler(records)]
    logger.setLevel(log_level)
    datasets = [_open_cached_dataset(location) for location in locations]
    _run_job(job, find_model(job.config.model), datasets, is_registered=True)
    return [records.get() for _ in range(records.qsize())]


def _emit_log_records(records: list[logging.LogRecord]) -> None:
    for record in records:
        logging.getLogger(record.name).handle(record)
