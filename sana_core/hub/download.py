"""Fetching a package from the Hugging Face hub into its cache. Nothing else in the project touches the network."""

import errno
import shutil
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from ..errors import SanaError, log
from .catalogue import BUNDLED, File, Package

_LISTING_SECONDS = 20


class _Unavailable(Exception):
    """The cause, in the user's terms."""


def fetch(package: Package, files: Sequence[File], place_of: Callable[[File], str]) -> dict[File, Path]:
    """Where each file lies, after downloading those that are not there yet.

    `place_of` says where a user should put a file by hand, should the download fail.
    """
    paths = {file: path for file in files if (path := _local(file, files))}
    missing = [file for file in files if file not in paths]
    if missing:
        try:
            paths |= _download(package, missing)
        except Exception as error:  # the hub's client passes on the errors of whichever HTTP library it has
            by_hand = "; ".join(
                f"{file.name} from huggingface.co/{file.repository} {place_of(file)}" for file in missing
            )
            raise SanaError(
                f"cannot download {package.name}: {_cause(error)}. Try again, or place these by hand: {by_hand}."
                " To check the install without a download, use `generate --model mini` or `download mini`"
            ) from error
    return paths


def _local(file: File, wanted: Sequence[File]) -> Path | None:
    if file.repository is None:
        return BUNDLED / file.name
    # The client links a file into a snapshot only once it is whole. Shards must come from one snapshot, so the one
    # with the most wanted files is taken.
    snapshots = _cache() / f"models--{file.repository.replace('/', '--')}" / "snapshots"
    names = [each.name for each in wanted if each.repository == file.repository]
    held = [
        _matches(names, (path.as_posix() for path in each.rglob("*") if path.is_file())) for each in snapshots.glob("*")
    ]
    found = max(held, key=len, default={}).get(file.name)
    return Path(found) if found else None


def _matches(names: Iterable[str], paths: Iterable[str]) -> dict[str, str]:
    """For each name, the shortest of the paths that ends in it."""
    ordered = sorted(paths, key=len, reverse=True)
    return {name: path for name in names for path in ordered if f"/{path}".lower().endswith(f"/{name}".lower())}


def _cache() -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_HUB_CACHE)


def _download(package: Package, files: Sequence[File]) -> dict[File, Path]:
    from huggingface_hub import HfApi, constants, hf_hub_download

    if constants.HF_HUB_OFFLINE:
        raise _Unavailable("offline mode is on (HF_HUB_OFFLINE)")
    remote: dict[File, tuple[str, int]] = {}
    for repository in dict.fromkeys(str(file.repository) for file in files):
        info = HfApi().model_info(repository, files_metadata=True, timeout=_LISTING_SECONDS)
        sizes = {each.rfilename: each.size or 0 for each in info.siblings or ()}
        for file in (file for file in files if file.repository == repository):
            if not (path := _matches([file.name], sizes).get(file.name)):
                raise _Unavailable(f"{repository} no longer lists {file.name}")
            remote[file] = path, sizes[path]

    total = sum(size for _, size in remote.values())
    log.info("Downloading %s: %.2f GB into %s. Its licences:", package.name, total / 1e9, _cache())
    for licence in package.licences:
        log.info("  %s", licence)
    _cache().mkdir(parents=True, exist_ok=True)
    if (free := shutil.disk_usage(_cache()).free) < total:
        raise _Unavailable(f"it needs {total / 1e9:.2f} GB and {_cache()} has {free / 1e9:.2f} GB free (see HF_HOME)")
    return {file: Path(hf_hub_download(str(file.repository), path)) for file, (path, _) in remote.items()}


def _cause(error: BaseException) -> str:
    chain = [error]
    while chain[-1].__cause__ and len(chain) < 10:
        chain.append(chain[-1].__cause__)
    for link in chain:
        status = getattr(getattr(link, "response", None), "status_code", None)
        if isinstance(link, _Unavailable):
            return str(link)
        if type(link).__name__ == "GatedRepoError":
            return "the repository is gated; accept its terms on its page, then set HF_TOKEN"
        if status:
            return f"the hub refused it (HTTP {status})"
        if isinstance(link, OSError) and link.errno == errno.ENOSPC:
            return f"the disk that holds {_cache()} is full (see HF_HOME)"
        if isinstance(link, OSError) and link.errno in (errno.EACCES, errno.EROFS, errno.ENOTDIR, errno.EEXIST):
            return f"{_cache()} cannot be written (see HF_HOME)"
    detail = str(chain[-1]).partition("\n")[0][:120]
    return f"the hub could not be reached, or the connection broke ({detail})"
