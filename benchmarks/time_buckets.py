"""The rate of builds from an S3 bucket with 20 ms of latency, relative to a local directory.

MinIO and the proxy run on the same cores as the build, so the figures are lower bounds.
"""

import os
import shutil
from dataclasses import replace
from pathlib import Path

from benchmarks.build_cost import BuildCost, time_build
from benchmarks.common import print_table
from benchmarks.context import BenchmarkContext
from benchmarks.inputs import prepare_source
from benchmarks.timing import ROUND_COUNT, format_median_and_range
from lgdata.testing.servers import LoopbackProxy, find_minio, get_s3_environment, run_s3_server

_IMAGE_COUNT = 2304
_LATENCY_SECONDS = 0.02
_ARCHIVE_FORMATS_BY_SOURCE = {"gazegene": ("tar", "zip"), "eth-xgaze": ()}
_MAX_ROUND_COUNT_BY_SOURCE = {"gazegene": 2, "eth-xgaze": 1}  # Three minutes on two cores.


def benchmark_buckets(context: BenchmarkContext, image_count: int = _IMAGE_COUNT) -> None:
    assert find_minio(), "This needs minio on PATH, or LGDATA_MINIO."
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    rows = []
    with (
        run_s3_server(context.make_temporary_path()) as server,
        LoopbackProxy(server.port, _LATENCY_SECONDS) as proxy,
    ):
        context = replace(context, environment=context.environment | get_s3_environment(proxy.port))
        for source, archive_formats in _ARCHIVE_FORMATS_BY_SOURCE.items():
            root = prepare_source(context, source, image_count)
            server.upload_directory(root, source)
            urls = {"files": f"s3://{source}"}
            for archive_format in archive_formats:
                bucket = f"{source}-{archive_format}"
                directory = context.make_temporary_path()
                archive = shutil.make_archive(f"{directory}/raw", archive_format, root)
                server.upload_directory(directory, bucket)
                urls[archive_format] = f"s3://{bucket}/{Path(archive).name}"
            local_costs = []
            remote_costs: dict[str, list[BuildCost]] = {storage: [] for storage in urls}
            request_counts = {}
            for _ in range(min(ROUND_COUNT, _MAX_ROUND_COUNT_BY_SOURCE[source])):
                local_costs.append(time_build(context, source, root))
                for storage, url in urls.items():
                    proxy.request_count = 0
                    remote_costs[storage].append(time_build(context, source, url))
                    request_counts[storage] = proxy.request_count
            rows += [
                [
                    f"{source}, {storage}",
                    *_compare_costs(local_costs, costs),
                    request_counts[storage] / image_count,
                    local_costs[-1].seconds,
                ]
                for storage, costs in remote_costs.items()
            ]
    header = ["relative rate", "relative CPU time", "requests per image", "local, s"]
    print_table([f"{image_count:,} images", *header], rows)


def _compare_costs(local_costs: list[BuildCost], remote_costs: list[BuildCost]) -> list[str]:
    """Return the rate and the CPU time of `remote_costs`, relative to `local_costs`."""
    pairs = list(zip(local_costs, remote_costs, strict=True))
    assert all(local.tables == remote.tables != [] for local, remote in pairs), "The rows differ."
    return [
        format_median_and_range([local.seconds / remote.seconds for local, remote in pairs]),
        format_median_and_range(
            [remote.cpu_seconds / local.cpu_seconds for local, remote in pairs]
        ),
    ]
