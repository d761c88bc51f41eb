"""A whole run: read, plan, draw, and write the manifest."""

import os
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from ..devices.hardware import choose_device
from ..devices.precision import INT8
from ..errors import SanaError, log
from ..files.writing import check_writable, remove_scraps
from ..jobs.request import Request
from ..limits import MAX_BATCH, MAX_UPSCALE, check_choice, check_number, check_seed, check_whole
from ..pictures.writing import FORMATS
from ..pipeline import Pipeline
from ..records.fingerprints import model_record
from ..records.input_pictures import InputPictures
from ..records.picture_files import SUFFIXES, recorded_in
from ..records.record import FILE_KEYS
from ..runtime import int8
from ..settings import COMMAND_SEED, PICTURE_KEYS, ModelSettings, Settings, checked_names
from ..weights.low_rank import Lora
from .drawer import GPU_GROUP, Drawer
from .jobs import Dataset, Job, JobMaker, groups, without_a_row
from .ledger import opened_ledger
from .manifest import write_manifest
from .on_ray import draw_on_ray
from .plan import Planner
from .prompt_files.decoding import check_encoding
from .prompt_files.reading import picture_rows, read_rows
from .tally import Tally

_OPTIONS = ("format", "captions", "prompt_column", "encoding", "lora_folder", "ray")


class Summary(NamedTuple):
    drawn: int
    already_there: int
    bad_rows: int


def draw_dataset(pipeline: Pipeline, file: str | os.PathLike, folder: str | os.PathLike, **settings: Any) -> Summary:
    """Draw a picture for each row of a prompt file, or go on where an earlier run stopped. Bad rows are logged.

    In the place of the file, a folder has each of its pictures redrawn under its own name.
    The keyword arguments are the fields of `Settings`, which a row overrides, and `format`, `captions`,
    `prompt_column`, `encoding`, `lora_folder` and `ray`. With the same ones, the folder is the command line's.
    """
    if not isinstance(pipeline, Pipeline) or not all(isinstance(path, str | os.PathLike) for path in (file, folder)):
        raise SanaError("draw_dataset takes a Pipeline, the path of a prompt file and the path of a folder")
    options = {key: settings.pop(key) for key in _OPTIONS if key in settings}
    settings.setdefault("seed", COMMAND_SEED)
    defaults = Settings(**{key: _recordable(key, value) for key, value in checked_names(settings, Settings).items()})
    loras = pipeline.loras
    options |= {"load": _load_again} if options.get("ray") else {"load": partial(_reuse, pipeline), "loras": loras}
    return draw_all(Dataset(Path(file), Path(folder), defaults, _loaded_from(pipeline, loras), **options))


def _loaded_from(pipeline: Pipeline, loras: list[Lora]) -> ModelSettings:
    """Return the settings that would load this model again, or refuse it if its files have changed."""
    model = pipeline.model
    lora_files = [lora.file for lora in loras + pipeline.noise_loras]
    for version in chain(*(runner.sources for runner in model.runners), lora_files):
        if version.has_changed() or not version.path.exists():
            raise SanaError(f"{version.path}: has changed since it was loaded, so no record fits; load it again")
    pairs = [(str(lora.path), lora.strength) for lora in loras]
    return replace(model.settings, loras=pairs, device=model.denoiser.device.type)


def _recordable(key: str, value: Any) -> Any:
    if key in PICTURE_KEYS and value is not None:
        if not isinstance(value, str | os.PathLike):
            raise SanaError(f"a dataset records its {key} by its file; give a path, not {type(value).__name__}")
        return Path(value)
    value = list(value) if isinstance(value, tuple) else value
    return value.tolist() if hasattr(value, "tolist") else value


def _load_again(model: ModelSettings) -> Pipeline:
    return Pipeline.load(**vars(model))


def _reuse(pipeline: Pipeline, model: ModelSettings) -> Pipeline:
    """Return the caller's pipeline, unless the folder was begun with other networks in int8."""
    ours = pipeline.model.precisions
    wanted = model.dtype if isinstance(model.dtype, Mapping) and int8.runs_on(pipeline.model.vae.device) else ours
    is_alike = all((wanted.get(network) == INT8) == (precision == INT8) for network, precision in ours.items())
    return pipeline if is_alike else _load_again(model)


def _in_its_folders_precisions(dataset: Dataset) -> Dataset:
    """Go on as the folder was begun, since `auto` may choose otherwise by now."""
    if dataset.model.dtype not in (None, "auto"):
        return dataset
    with suppress(SanaError):  # Planning says what is wrong with the model.
        for record in (recorded_in(path) for path in dataset.folder.iterdir() if path.suffix.lower() in SUFFIXES):
            is_drawn = record and record.get("dtype") == "auto" and record.get("strength") != 0
            if (
                record
                and is_drawn
                and set(FILE_KEYS.values()).isdisjoint(record.differences(model_record(dataset.model)))
            ):
                return replace(dataset, model=replace(dataset.model, dtype=record.precisions))
    return dataset


def draw_all(dataset: Dataset) -> Summary:
    folder = dataset.folder
    inputs = InputPictures(dataset.defaults)
    _check(dataset, inputs.opened(dataset.defaults)[0])
    if dataset.file.is_dir():
        dataset = replace(dataset, file=Path(os.path.abspath(dataset.file)))
        rows = picture_rows(dataset.file, folder, dataset.defaults, dataset.format)
    else:
        rows = read_rows(dataset.file, dataset.encoding, dataset.prompt_column)
    first_row = next(rows)  # A file that cannot be read leaves no folder behind.
    with opened_ledger(folder) as ledger, closing(Tally(dataset.file)) as tally:
        remove_scraps(folder)
        dataset = _in_its_folders_precisions(dataset)
        jobs = Planner(dataset, JobMaker(dataset, inputs), ledger, tally).jobs(chain([first_row], rows))
        try:
            (draw_on_ray if dataset.ray else _draw_here)(dataset, inputs, jobs, tally)
        except (SanaError, KeyboardInterrupt, SystemExit):
            with suppress(SanaError):  # The first error is the one to tell.
                write_manifest(folder, ledger)
            raise
        write_manifest(folder, ledger)
    log.info("%s: %d drawn, %d there already, %d bad lines", folder, tally.drawn, tally.done, tally.faults)
    return Summary(tally.drawn, tally.done, tally.faults)


def _check(dataset: Dataset, defaults: Settings) -> None:
    """Refuse a bad default once, and not for each line. Lines may bring the picture that a strength or mask needs."""
    check_seed(defaults.seed)
    check_number("strength", defaults.strength or 0, 0, 1)
    check_number("upscale", 1 if defaults.upscale is None else defaults.upscale, 1, MAX_UPSCALE)
    Request.checked(replace(without_a_row(defaults), batch_size=1))
    check_whole("batch size", defaults.batch_size, 1, MAX_BATCH)
    check_choice("format", "png" if dataset.format is None else dataset.format, FORMATS)
    if dataset.lora_folder is not None and not os.path.isdir(dataset.lora_folder):
        raise SanaError(f"{dataset.lora_folder}: is not a folder; check lora_folder (--lora-model-dir)")
    if dataset.encoding is not None:
        check_encoding(dataset.encoding)
    check_writable(dataset.folder / "picture.png")


def _draw_here(dataset: Dataset, inputs: InputPictures, jobs: Iterator[Job], tally: Tally) -> None:
    drawer = Drawer(dataset, inputs)
    with drawer.writers:
        for group in groups(jobs, GPU_GROUP if choose_device(dataset.model.device).type == "cuda" else 1):
            tally.add_tried(len(group), drawer.draw(group))
        drawer.wait_for_files()
