"""What people type out of habit from other programs."""

import json

import pytest
from PIL import Image

from sana_core import Pipeline
from sana_core.text.habits import habit_notices
from support.cli import run
from support.compare import level_gap

HABITS = ["a fox BREAK snow", "embedding:easy, a fox", "a [cat:dog:0.5]", "a [hat::10]", "a (((red))) fox"]
TINY = ["-m", "mini", "--device", "cpu", "-W", 32, "-H", 32]


@pytest.mark.parametrize("prompt", HABITS)
def test_a_habit_is_noticed(prompt):
    assert ["as plain text" in notice for notice in habit_notices(prompt)] == [True]


@pytest.mark.parametrize(
    "prompt",
    ["a break in the clouds", "a BREAKING wave", "(red) [sign]", "((red:1.2) fox:1.1)", "fox -- in snow", "x--y z"],
)
def test_ordinary_prompts_get_no_notice(prompt):
    assert habit_notices(prompt) == []


def test_python_gives_one_notice_and_leaves_choices_alone(caplog):
    pipeline = Pipeline.load("mini", device="cpu")
    pipeline(HABITS, negative_prompt=HABITS[0], width=32, height=32)
    assert caplog.text.count("as plain text") == 1
    whole, *parts = pipeline(
        ["a {red|blue} circle // x", "a red circle", "a blue circle"], seed=[1] * 3, width=32, height=32
    )
    assert all(level_gap(whole, part) for part in parts)


def drawn(tmp_path, *lines):
    (tmp_path / "prompts.txt").write_text("\n".join(lines), encoding="utf-8")
    code = run("generate", *TINY, "--prompts", tmp_path / "prompts.txt", "-o", tmp_path / "out")
    return code, [json.loads(Image.open(each).info["sana_sprint"]) for each in sorted(tmp_path.glob("out/*.png"))]


def test_a_file_gives_one_notice_for_habits_and_one_for_flags(tmp_path, caplog):
    prompts = [*HABITS, "a fox --ar 16:9", "a dog --seed 7 --v 6", "-- a dash", "--- a rule ---"]
    code, records = drawn(tmp_path, *prompts)
    assert (code, [each["prompt"] for each in records]) == (0, prompts)
    assert caplog.text.count("Sana reads BREAK") == caplog.text.count("Flags in a prompt") == 1


def test_lines_of_flags_are_read_as_automatic1111_reads_them(tmp_path, caplog):
    code, records = drawn(
        tmp_path,
        '--prompt "a fox" --seed 7 --steps 1',
        "--width 64 --negative_prompt blurry, dark --prompt a red fox --subseed 3 --subseed_strength 0.5",
        '--sampler_name "DPM++ 2M" --prompt "it\'s -- a \\"fox\\"" --cfg_scale 7',
    )
    assert code == 0
    assert records[0].items() >= {"prompt": "a fox", "seed": 7, "steps": 1}.items()
    wanted = {"prompt": "a red fox", "negative_prompt": "blurry, dark", "width": 64, "variation_seed": 3}
    assert records[1].items() >= (wanted | {"variation_strength": 0.5}).items()
    assert records[2].items() >= {"prompt": 'it\'s -- a "fox"', "guidance": 4.5, "cfg_scale": 7}.items()
    assert "'sampler_name'" in caplog.text and "--cfg-scale is ignored" in caplog.text


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ('--prompt "a fox', "quotation mark"),
        ("--seed 7 --steps 1", "prompt is empty"),
        ("--prompt a --seed b", "seed must"),
    ],
)
def test_a_bad_line_of_flags(tmp_path, capsys, line, fault):
    code, records = drawn(tmp_path, "a dog", line)
    assert (code, len(records)) == (1, 1) and fault in capsys.readouterr().err
