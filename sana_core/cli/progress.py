"""Progress on the terminal: a bar for each stage that takes long enough to wonder about."""

from tqdm import tqdm

from ..hub.download import Observer


class StageBars:
    def __init__(self) -> None:
        self._stage = ""
        self._bar: tqdm | None = None

    def __call__(self, stage: str, done: float) -> None:
        if self._bar is None or stage != self._stage:
            self.close()
            self._stage = stage
            layout = "{desc:<7}{percentage:3.0f}% |{bar:30}| {elapsed}"
            self._bar = tqdm(total=1.0, desc=stage, bar_format=layout, delay=0.5, mininterval=0.5, miniters=0)
        self._bar.update(done - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
            self._bar = None


class DownloadBar(Observer):
    def __init__(self) -> None:
        self._bar: tqdm | None = None

    def update(self, activity: str, done: int = 0, total: int = 0) -> None:
        if self._bar is None and total:
            self._bar = tqdm(total=total, initial=done, unit="B", unit_scale=True, delay=0.5, mininterval=0.5)
        if self._bar is not None:
            self._bar.set_description(activity, refresh=False)
            self._bar.update(done - self._bar.n if total else 0)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
