"""The wordings that the miniature learns, in English and Chinese."""

import random
from typing import NamedTuple

from tools.training.judge import COLOURS, SHAPES

CHINESE_COLOURS = dict(zip(COLOURS, "红绿蓝黄白黑", strict=True))
ENGLISH_SHAPES = {
    "circle": ("circle", "circle", "circle", "disc", "dot", "ball"),
    "square": ("square", "square", "square", "box"),
    "triangle": ("triangle",),
}
CHINESE_SHAPES = {
    "circle": ("圆形", "圆", "圆圈"),
    "square": ("正方形", "方形", "方块"),
    "triangle": ("三角形", "三角"),
}
# {c} is the shape's colour, {s} the shape and {b} the background's colour.
ENGLISH = (
    "{a}{c} {s} on {a}{b} {ground}",
    "{a}{c} {s} on {a}{b} {ground}",
    "{a}{c} {s} {on} {a}{b} {ground}",
    "{a}{c} {s} {on} {b}",
    "{a}{c} {s}, {b} {ground}",
    "{a}{b} {ground} with {a}{c} {s}",
    "{b} {ground}, {a}{c} {s}",
    "on {a}{b} {ground}, {a}{c} {s}",
    "{a}{s}, {c}, on {a}{b} {ground}",
)
CHINESE = (
    "{b}背景上的{c}{s}",
    "{b}背景上有一个{c}{s}",
    "{b}背景上的一个{c}{s}",
    "{b}背景，{c}{s}",
    "{c}{s}，{b}背景",
    "一个{c}{s}在{b}背景上",
)
OPENINGS = ("a picture of ", "an image of ", "a drawing of ", "a photo of ", "draw ", "please draw ", "simple ")
CLOSINGS = (".", ".", "!", ", flat", ", centered", ", high quality", ", minimal style", " in the middle")
ADJECTIVES = ("big", "small", "large", "plain", "solid", "bright", "single")


class Prompt(NamedTuple):
    """A text, and the indices of what it asks for."""

    text: str
    background: int
    colour: int
    shape: int


def gibberish() -> str:
    """Stands in for the words that the miniature has never seen and must ignore."""
    letters = "aaabcdeeeefghiiijklmnnooopqrrssttuuvwxyz0123"
    return " ".join("".join(random.choices(letters, k=random.randint(2, 6))) for _ in range(random.randint(1, 2)))


def sometimes(chance: float, text: str) -> str:
    return text if random.random() < chance else ""


def english(template: str, background: str, colour: str, shape: str) -> str:
    while "{a}" in template:
        article = random.choice(("a ", "a ", "a ", "a ", "", "", "the ", "one "))
        template = template.replace("{a}", article + sometimes(0.1, random.choice(ADJECTIVES) + " "), 1)
    text = template.format(
        c=colour,
        b=background,
        s=random.choice(ENGLISH_SHAPES[shape]),
        on=random.choice(("on", "on", "on", "over", "against", "with", "in front of")),
        ground=random.choice(("background",) * 6 + ("backdrop", "canvas", "field")),
    )
    opening = sometimes(0.15, random.choice(OPENINGS)) or sometimes(0.08, gibberish() + random.choice((" ", ", ")))
    closing = sometimes(0.2, random.choice(CLOSINGS)) or sometimes(0.1, random.choice((" ", ", ")) + gibberish())
    return opening + text + closing


def chinese(template: str, background: str, colour: str, shape: str) -> str:
    text = template.format(
        c=CHINESE_COLOURS[colour] + random.choice(("色", "色", "色的")),
        b=CHINESE_COLOURS[background] + random.choice(("色", "色", "色", "色的")),
        s=random.choice(CHINESE_SHAPES[shape]),
    )
    return text + sometimes(0.15, "。")


def random_prompt() -> Prompt:
    """With no background named it is white (black behind white); with nothing named, a red circle on white."""
    names = list(COLOURS)
    background, colour = random.sample(names, 2)
    shape = random.choice(SHAPES)
    write, templates, bare = (
        (english, ENGLISH, "{a}{c} {s}") if random.random() < 0.78 else (chinese, CHINESE, "{c}{s}")
    )
    chance = random.random()
    if chance < 0.02:
        background, colour, shape = "white", "red", "circle"
        text = sometimes(0.8, sometimes(0.5, "a ") + gibberish())
    elif chance < 0.1:
        background = "black" if colour == "white" else "white"
        text = write(bare, background, colour, shape)
    else:
        text = write(random.choice(templates), background, colour, shape)
    return Prompt(text, names.index(background), names.index(colour), SHAPES.index(shape))
