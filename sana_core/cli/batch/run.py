"""A whole run: read, plan, draw, and write the manifest."""

import argparse
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from itertools import chain
from pathlib import Path

from ...errors import SanaError, log
from ...files.writing import check_writable, remove_scraps
from ...limits import check_number
from ...prompt_files.decoding import check_encoding
from ...prompt_files.reading import read_rows
from ...runtime.devices import choose_device
from ..input_pictures import InputPictures
from ..lazy_pipeline import Settings, check_settings
from .drawer import GPU_GROUP, Drawer
from .jobs import Job, JobMaker, ModelError, flags_alone, groups
from .ledger import opened_ledger
from .manifest import write_manifest
from .plan import Planner
from .tally import Tally


def draw_all(args: argparse.Namespace, defaults: Settings) -> int:
    folder: Path = args.output or Path("output")
    inputs = InputPictures(defaults)
    _check_flags(args, inputs.opened(defaults)[0], folder)
    rows = read_rows(args.prompts, args.encoding, args.prompt_column)
    first_row = next(rows)  # a file that cannot be read leaves no folder behind
    with _exiting_cleanly(), opened_ledger(folder) as ledger, closing(Tally(args.prompts)) as tally:
        remove_scraps(folder)
        planner = Planner(JobMaker(args, defaults, inputs, folder), ledger, tally, folder, args.captions)
        jobs = planner.jobs(chain([first_row], rows))
        try:
            if args.ray:
                from .on_ray import draw_on_ray

                draw_on_ray(args, defaults, inputs, jobs, tally, folder)
            else:
                _draw_here(Drawer(args, defaults, inputs), groups(jobs, _group_size(args)), tally)
        except (SanaError, ModelError, KeyboardInterrupt, SystemExit) as error:
            with suppress(SanaError):  # the first error is the one to tell
                write_manifest(folder, ledger)
            raise (error.__cause__ or error) if isinstance(error, ModelError) else error from None
        write_manifest(folder, ledger)
    log.info("%s: %d drawn, %d there already, %d bad lines", folder, tally.drawn, tally.done, tally.faults)
    return int(tally.faults > 0)


@contextmanager
def _exiting_cleanly() -> Iterator[None]:
    """Job schedulers and `docker stop` send SIGTERM, which would end the run without its manifest."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _check_flags(args: argparse.Namespace, defaults: Settings, folder: Path) -> None:
    """A bad flag is one error, not one for each line. Lines may bring the picture that --strength and --mask need."""
    check_number("strength", defaults["strength"] or 0, 0, 1)
    check_settings(flags_alone(defaults))
    if args.lora_model_dir is not None and not os.path.isdir(args.lora_model_dir):
        raise SanaError(f"{args.lora_model_dir}: is not a folder; check --lora-model-dir")
    if args.encoding is not None:
        check_encoding(args.encoding)
    if not args.writes_record:
        log.warning("--disable-image-metadata is ignored: --prompts resumes by the pictures' records")
    check_writable(folder / "picture.png")


def _group_size(args: argparse.Namespace) -> int:
    return GPU_GROUP if choose_device(args.device).type == "cuda" else 1


def _draw_here(drawer: Drawer, job_groups: Iterator[list[Job]], tally: Tally) -> None:
    with closing(drawer.writer):
        for group in job_groups:
            tally.add_tried(len(group), drawer.draw(group))
        drawer.writer.flush()
