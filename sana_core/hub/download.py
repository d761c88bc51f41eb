"""Getting a package's files into the Hugging Face cache, each checked against its hash."""

import os
import shutil
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from ..errors import SanaError, log
from ..files.locks import can_lock
from ..files.writing import link_or_copy
from . import cache, remote
from .cache import RepositoryCache
from .catalogue import BUNDLED, File, Package
from .hashes import has_hash
from .remote import RemoteFile, UnavailableError


class Cancelled(BaseException):
    """Raised by `Observer.update`. Like Ctrl-C, it passes through all that would try again."""


class Observer:
    """Hears how a download goes. This one says nothing."""

    def update(self, activity: str, done: int = 0, total: int = 0) -> None:
        """`done` and `total` are bytes of the whole download, or zero while a file is being checked."""

    def checking(self, path: Path | str) -> Callable[[], None]:
        return lambda: self.update(f"Checking {Path(path).name}")


class Download:
    def __init__(self, package: Package, observer: Observer, place_by_hand: Callable[[File], str]) -> None:
        """`place_by_hand` says where a user should put a file, should the download fail."""
        self._package, self._observer, self._place_by_hand = package, observer, place_by_hand
        self._paths: dict[File, Path] = {}
        self._asked: Sequence[File] = ()
        self._done = self._total = 0

    def fetch(self, files: Sequence[File], thorough: bool) -> dict[File, Path]:
        """Where each file lies. An optional one that cannot be had is left out.

        Unless `thorough`, files that passed before are not read again, and an optional file alone is not asked for.
        """
        self._asked = files
        self._paths = {file: BUNDLED / file.path for file in files if file.repository is None}
        repositories = defaultdict(list)
        for file in files:
            if file.repository is not None:
                repositories[file.repository].append(file)
        for own in repositories.values():
            self._paths |= self._sound_in_cache(own, thorough)
            if own[0].also_in and not self._paths.keys() >= set(own):
                self._paths |= self._whole_in_other_cache(own, thorough)
        missing = [file for file in files if file not in self._paths]
        if any(thorough or not file.is_optional for file in missing):
            self._download([own for own in repositories.values() if not self._paths.keys() >= set(own)])
        return self._paths

    def _sound_in_cache(self, files: Sequence[File], thorough: bool) -> dict[File, Path]:
        held, sound = RepositoryCache(str(files[0].repository)), {}
        for file, path in held.best_snapshot(files).items():
            expected = held.known_hash(file, path)
            if expected is None:
                if not thorough:  # only the hub knows its hash
                    sound[file] = path
            elif held.is_sound(path, expected, thorough, self._observer.checking(path)):
                sound[file] = path
            else:
                log.warning("%s is not the published file, so it is fetched again", path)
        return sound

    def _whole_in_other_cache(self, files: Sequence[File], thorough: bool) -> dict[File, Path]:
        twins = [replace(file, repository=file.also_in, revision="main", size=None, hash=None) for file in files]
        sound = self._sound_in_cache(twins, thorough)
        return dict(zip(files, map(sound.__getitem__, twins), strict=True)) if len(sound) == len(files) else {}

    def _download(self, repositories: Sequence[Sequence[File]]) -> None:
        found: dict[File, RemoteFile] = {}
        for files in repositories:
            with self._explaining_failure(files):
                found |= remote.look_up(files)
        wanted = {file: source for file, source in found.items() if not self._reuse(file, source)}
        if wanted:
            with self._explaining_failure(list(wanted)):
                self._announce(list(wanted.values()))
        for file, source in wanted.items():
            with self._explaining_failure([file]):
                self._paths[file] = self._transfer(source)
            self._done += source.size

    def _reuse(self, file: File, source: RemoteFile) -> bool:
        """Take a sound copy from any snapshot into this commit's, where its shards and its tokenizer will lie."""
        held = RepositoryCache(source.repository)
        target = held.path_of(source.commit, source.path)
        self._paths.pop(file, None)
        for copy in held.copies(file):
            is_as_large = copy.stat().st_size == source.size
            if is_as_large and held.is_sound(copy, source.hash, False, self._observer.checking(copy)):
                if copy != target:
                    link_or_copy(copy, target)
                    held.note(target, source.hash)
                self._paths[file] = target
                return True
        return False

    def _announce(self, sources: Sequence[RemoteFile]) -> None:
        self._total, root = sum(source.size for source in sources), cache.root()
        size = f"{self._total / 1e9:.2f} GB" if self._total >= 1e8 else f"{self._total / 1e6:.1f} MB"
        log.info("Downloading %s: %s into %s. Its licences:", self._package.name, size, root)
        for licence in self._package.licences:
            log.info("  %s", licence)
        root.mkdir(parents=True, exist_ok=True)
        begun = [partial for partial in map(_partial_file, sources) if partial.exists()]
        needed = self._total - sum(partial.stat().st_size for partial in begun)
        if (free := shutil.disk_usage(root).free) < needed:
            raise UnavailableError(
                f"it needs {needed / 1e9:.2f} GB and {root} has {free / 1e9:.2f} GB free (see HF_HOME)"
            )

    def _transfer(self, source: RemoteFile) -> Path:
        held, partial = RepositoryCache(source.repository), _partial_file(source)
        target, activity = held.path_of(source.commit, source.path), f"Downloading {Path(source.path).name}"

        def report(size: int) -> None:
            self._observer.update(activity, self._done + size, self._total)

        for folder in (partial.parent, target.parent):
            folder.mkdir(parents=True, exist_ok=True)
        with self._locked(partial):
            if target.exists() and held.is_sound(target, source.hash, False, self._observer.checking(target)):
                return target  # another process has just fetched it
            # What an earlier run left may be what is wrong, so it gets a second try from the first byte.
            for _ in range(2 if partial.exists() else 1):
                remote.transfer(source, partial, report)
                if has_hash(partial, source.hash, self._observer.checking(target)):
                    # Through the link to the blob, or the hub's client would link the bad blob again.
                    os.replace(partial, target.resolve() if target.exists() else target)
                    held.note(target, source.hash)
                    return target
                partial.unlink()
        raise UnavailableError(f"what arrived as {source.path} does not have its hash, so it was thrown away")

    @contextmanager
    def _locked(self, partial: Path) -> Iterator[None]:
        from filelock import FileLock, Timeout

        locks = cache.root() / ".locks"
        locks.mkdir(exist_ok=True)
        lock = FileLock(locks / f"{partial.name}.lock")
        while not lock.is_locked and can_lock(locks):
            try:
                lock.acquire(timeout=0.5)
            except Timeout:
                self._observer.update("Waiting for another download of the same file")
        try:
            yield
        finally:
            lock.release()

    @contextmanager
    def _explaining_failure(self, files: Sequence[File]) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # the hub's client passes on the errors of whichever HTTP library it has
            cause = remote.cause_of(error, files[0].site)
            if all(file.is_optional for file in files):
                log.warning("There is no %s, as %s. Gemma's own vocabulary takes its place", files[0].path, cause)
                return
            missing = [file for file in self._asked if file not in self._paths]
            by_hand = "; ".join(f"{file.url} {self._place_by_hand(file)}" for file in missing)
            raise SanaError(
                f"cannot download {self._package.name}: {cause}. Try again, or place these by hand: {by_hand}."
                " To check the install without a download, use `generate --model mini` or `download mini`"
            ) from error


def _partial_file(source: RemoteFile) -> Path:
    return RepositoryCache(source.repository).folder / "blobs" / f"{source.hash}.sana-sprint.incomplete"
