"""Run a job on Dask distributed. Workers read the photos, and write the pictures, themselves."""

import uuid
from collections.abc import Generator
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any

from fastlm.batch.job import Job, Task
from fastlm.batch.threads import in_order
from fastlm.io.output import describe
from fastlm.io.results import Result

try:
    from distributed import Client, KilledWorker, WorkerPlugin, get_worker
except ImportError:
    raise ImportError("a cluster needs the extra fastlm[dask]: pip install distributed") from None

_WINDOW = 1024  # enough to keep a few hundred cores busy


class _JobPlugin(WorkerPlugin):
    """The scheduler hands this to each worker once, also to those that join later."""

    def __init__(self, job: Job) -> None:
        self.job = job


def _align_chunk(name: str, tasks: list[Task]) -> list[Result]:
    return get_worker().plugins[name].job(tasks)  # type: ignore[attr-defined]


def connect(address: str) -> Client:
    return Client(address, timeout=10, set_as_default=False)


def on_cluster(job: Job, tasks: list[Task], client: Client) -> Generator[Result, None, None]:
    name = f"fastlm-{uuid.uuid4().hex}"
    client.register_plugin(_JobPlugin(job), name)

    def submit(chunk: list[Task]) -> Any:
        return client.submit(_align_chunk, name, chunk, pure=False)

    try:
        yield from in_order(submit, tasks, min(64, 1 + len(tasks) // 64), _WINDOW)
    except (KilledWorker, CancelledError) as error:
        raise OSError(f"the cluster gave up: {describe(error)}") from error
    finally:
        if client.status == "running":
            with suppress(OSError):
                client.unregister_worker_plugin(name)
