"""How well a negative prompt removes a colour, on the miniature: `python -m benchmarks.steering`."""

from collections import Counter

from sana_core import Pipeline
from sana_core.hub.catalogue import BUNDLED
from tools.training.judge import judge

SEEDS = 48
SCENES = (("circle", "blue"), ("square", "white"), ("triangle", "green"))


def main() -> None:
    pipeline = Pipeline.load(BUNDLED)
    for shape, background in SCENES:
        prompt = f"a {shape} on a {background} background"
        before = Counter(judge(picture).colour for picture in pipeline(prompt, batch_size=SEEDS))
        ((colour, count),) = before.most_common(1)
        negative = f"a {colour} {shape} on a {background} background"
        after = [judge(picture) for picture in pipeline(prompt, batch_size=SEEDS, negative_prompt=negative)]
        left = sum(reading.colour == colour for reading in after)
        kept = sum((reading.shape, reading.background) == (shape, background) for reading in after)
        print(f"{prompt}: {colour} falls from {count} to {left} of {SEEDS}; shape and background hold in {kept}")


if __name__ == "__main__":
    main()
