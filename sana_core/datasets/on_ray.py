"""The same plan on Ray Data, with a pipeline for each GPU or CPU worker. Ray does the scheduling and the retries."""

import json
import logging
import os
import secrets
import sys
import tempfile
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, replace
from itertools import chain
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import SanaError, explaining, first_line, log, refusing
from ..files.writing import remove_scraps, replacing
from ..records.input_pictures import InputPictures, picture_paths
from ..records.picture_files import is_cut_off
from ..records.record import Record
from ..settings import PICTURE_KEYS, Settings
from .drawer import GPU_GROUP, Drawer
from .jobs import Dataset, Job, groups
from .ledger import STATE_FOLDER
from .tally import Tally

_CORES_FOR_A_WORKER = 8
_MOST_TASKS = 8192
_GROUPS_AT_ONCE = 16  # After so many, a worker waits for its files to be written.
_RETRIES = 5
LOCAL = "local"
_HOME_VARIABLES = ("HOME", "USERPROFILE")
# Some clusters report even that statistics are off, unless the address for that is none.
NO_STATISTICS = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_USAGE_STATS_REPORT_URL": "none"}


def draw_on_ray(dataset: Dataset, inputs: InputPictures, jobs: Iterator[Job], tally: Tally) -> None:
    if (first := next(jobs, None)) is None:
        return
    plan = (dataset.folder / STATE_FOLDER / "plan.jsonl").absolute()
    with connected(str(dataset.ray)) as ray:
        count, resources = _workers(ray, dataset.model.device, dataset.threads)
        size = GPU_GROUP if "num_gpus" in resources else 1
        try:
            offsets = _write_plan(plan, groups(chain([first], jobs), size))
            arguments = (_for_workers(dataset, "cuda" if "num_gpus" in resources else "cpu"), inputs, plan)
            _run_workers(ray, offsets, min(count, len(offsets)), resources, arguments, tally)
        except ray.exceptions.RayError as error:
            cause = first_line(getattr(error, "cause", None) or error)
            raise SanaError(f"a Ray worker failed ({cause}); each node needs this package and enough memory") from error
        finally:
            plan.unlink(missing_ok=True)
    remove_scraps(dataset.folder)  # Workers that were killed leave some.


def _workers(ray: Any, device: str | None, threads: int) -> tuple[int, dict[str, int]]:
    """Return how many workers there are to be, and the resources of each."""
    if device not in (None, "auto", "cpu", "cuda"):
        raise SanaError(f"--ray shares out the devices itself; in place of --device {device} use cuda or cpu")
    nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
    gpus = sum(int(node.get("GPU", 0)) for node in nodes)
    if gpus and device != "cpu":
        return gpus, {"num_gpus": 1}
    cores = [int(node["CPU"]) for node in nodes if node.get("CPU", 0) >= 1]
    if device == "cuda" or not cores:
        raise SanaError(f"the Ray cluster has no {'GPU' if cores else 'CPU'}; add a node that has one")
    per_worker = min(threads if threads > 0 else _CORES_FOR_A_WORKER, *cores)
    return sum(count // per_worker for count in cores), {"num_cpus": per_worker}


def _for_workers(dataset: Dataset, device: str) -> Dataset:
    """Make every path absolute, as workers have another working folder."""
    files = {name: os.path.abspath(path) for name, path in dataset.model.paths().items() if os.path.exists(path)}
    loras = [(os.path.abspath(file), strength) for file, strength in dataset.model.loras]
    model = replace(dataset.model, **files, device=device, loras=loras)
    pictures: dict[str, Any] = {key: path.absolute() for key, path in picture_paths(dataset.defaults).items()}
    return replace(dataset, model=model, defaults=replace(dataset.defaults, **pictures))


def _write_plan(plan: Path, job_groups: Iterator[list[Job]]) -> np.ndarray:
    """Write a line for each group into the shared folder. Ray is given only where each line starts."""
    offsets = array("q")
    with replacing(plan) as scratch, scratch.open("wb") as file:
        for group in job_groups:
            offsets.append(file.tell())
            file.write(json.dumps(list(map(_fields_of, group)), default=os.path.abspath).encode() + b"\n")
    return np.array(offsets)


def _read_group(plan: Path, offset: int) -> list[Job]:
    unreadable = f"a worker cannot read {plan.parents[1]}; every node needs that folder at that path"
    with refusing(unreadable, OSError, ValueError), plan.open("rb") as file:
        file.seek(offset)
        return [_job_of(**fields) for fields in json.loads(file.readline())]


def _fields_of(job: Job) -> dict[str, Any]:
    return asdict(job) | {"loras": [(Path(file), strength) for file, strength in job.loras]}


def _job_of(line: int, path: str, settings: dict[str, Any], loras: list[Any], record: dict[str, Any]) -> Job:
    settings |= {key: Path(settings[key]) for key in PICTURE_KEYS if settings[key]}
    return Job(line, Path(path), Settings(**settings), list(map(tuple, loras)), Record(record))


def _run_workers(
    ray: Any, offsets: np.ndarray, count: int, resources: dict[str, int], arguments: tuple[Any, ...], tally: Tally
) -> None:
    context = ray.data.DataContext.get_current()
    context.enable_progress_bars = context.print_on_execution_start = False
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    # There must be enough tasks to keep the workers even, each long enough to be worth its round trip.
    groups_in_a_task = max(1, min(_GROUPS_AT_ONCE, len(offsets) // (8 * count)), -(-len(offsets) // _MOST_TASKS))
    tasks = np.split(offsets, range(groups_in_a_task, len(offsets), groups_in_a_task))
    drawn = ray.data.from_numpy(tasks).map_batches(
        _Worker,
        fn_constructor_args=arguments,
        batch_size=min(groups_in_a_task, _GROUPS_AT_ONCE),
        compute=ray.data.ActorPoolStrategy(min_size=1, max_size=count, initial_size=count),
        max_restarts=_RETRIES,
        max_task_retries=_RETRIES,
        **resources,
    )
    for batch in drawn.iter_batches(batch_size=None, prefetch_batches=0):
        for outcome in map(json.loads, batch["outcome"]):
            for notice in outcome["notices"]:
                tally.notice(notice)
            if outcome["error"]:
                raise SanaError(outcome["error"])
            tally.add_tried(outcome["pictures"], outcome["faults"])


class _Worker:
    def __init__(self, dataset: Dataset, inputs: InputPictures, plan: Path) -> None:
        self._drawer = Drawer(dataset, inputs)
        self._plan = plan
        self._notices = BufferingHandler(capacity=sys.maxsize)
        self._notices.setLevel(logging.WARNING)
        log.addHandler(self._notices)

    def __call__(self, batch: dict[str, np.ndarray]) -> dict[str, list[str]]:
        """Draw a batch, and answer once it is on the disk, so that Ray repeats what a killed worker had in hand."""
        outcome: dict[str, Any] = {"pictures": 0, "faults": [], "error": None}
        try:
            for offset in batch["data"]:
                group = _read_group(self._plan, int(offset))
                outcome["pictures"] += len(group)
                if not all(job.path.exists() and not is_cut_off(job.path) for job in group):
                    outcome["faults"] += self._drawer.draw(group)
            self._drawer.wait_for_files()
        except SanaError as error:
            outcome["error"] = str(error)
        outcome["notices"] = [record.getMessage() for record in self._notices.buffer]
        self._notices.flush()
        return {"outcome": [json.dumps(outcome)]}


def local_variables() -> dict[str, str]:
    return {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Ray then keeps to loopback. It reads this on import, on Linux too.
        "RAY_AUTH_TOKEN": secrets.token_hex(32),  # Ray would keep one in the private home, where no worker looks.
    }


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def private_home() -> Iterator[dict[str, str]]:
    """Yield the variables that give Ray a home folder with a cluster's configuration.

    Without one, a starting Ray asks three cloud metadata addresses which cloud it is in, even with statistics off.
    """
    with tempfile.TemporaryDirectory(prefix="sana-ray-") as home:
        Path(home, "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
        yield dict.fromkeys(_HOME_VARIABLES, home)


@contextmanager
def connected(address: str) -> Iterator[Any]:
    """Connect to a cluster or start one, and yield the module `ray`."""
    if "://" in address:
        raise SanaError(f"--ray {address}: Ray Data cannot work through a client; run on a node, with --ray auto")
    with _environment(NO_STATISTICS | (local_variables() if address == LOCAL else {})), private_home() as home:
        with explaining("--ray needs Ray Data", 'run pip install "ray[data]"', ImportError):
            import ray
            import ray.data
        options: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}
        if address == LOCAL:
            # The workers get the real home back, where the models and the kernels are cached.
            real_home = dict.fromkeys(_HOME_VARIABLES, os.path.expanduser("~"))
            options |= {
                "include_dashboard": False,
                "runtime_env": {"env_vars": real_home},
                "object_store_memory": 2**28,  # Only numbers pass through it.
            }
        with (
            explaining(f"--ray {address}: Ray did not answer", "check the address", OSError, ValueError, RuntimeError),
            _environment(home if address == LOCAL else {}),
        ):
            session = ray.init(address, **options)
        with session:
            yield ray
