"""What people do out of habit either works, or is explained to the client that queued the job."""

import itertools

import pytest

from benchmarks.server import set_inputs
from support.compare import level_gap
from support.graphs import add, asking, mini, output_of, shown, swap
from support.listener import listening

RED, GREEN = ("red", "circle", "blue"), ("green", "square", "white")
SEEDS = itertools.count(100)  # a cached node says nothing


def notices(client, graph):
    _, events = client.run(graph)
    return [data["text"] for kind, data in events if kind == "sana_sprint.notice"]


def ksampler(**inputs):
    return mini("ksampler", **{"text": asking(*RED), "width": 256, "height": 256, "seed": next(SEEDS)} | inputs)


def prompt(graph, text):
    return add(graph, "CLIPTextEncode", clip=output_of(graph, "SanaSprintGemmaLoader"), text=text)


def with_negative(text, **inputs):
    graph = ksampler(**inputs)
    return set_inputs(graph, negative=prompt(graph, text))


def redrawing(denoise):
    graph = ksampler(denoise=denoise)
    pixels = add(graph, "EmptyImage", width=256, height=256, batch_size=1, color=0x808080)
    vae = output_of(graph, "SanaSprintVAELoader")
    return set_inputs(graph, latent_image=add(graph, "VAEEncode", pixels=pixels, vae=vae))


def with_area():
    graph = mini(seed=next(SEEDS))
    area = {"width": 64, "height": 64, "x": 0, "y": 0, "strength": 1.0}
    return set_inputs(graph, positive=add(graph, "ConditioningSetArea", conditioning=prompt(graph, "red"), **area))


def averaging(other, strength):
    graph = mini(seed=next(SEEDS))
    prompts = {"conditioning_to": prompt(graph, "a red circle"), "conditioning_from": prompt(graph, other)}
    return set_inputs(graph, positive=add(graph, "ConditioningAverage", **prompts, conditioning_to_strength=strength))


@pytest.mark.parametrize(
    ("make", "answer"),
    [
        (lambda: mini(text="a (red:1.3) circle"), "no prompt weights"),
        (lambda: ksampler(text="a (green circle:0.5)"), "no prompt weights"),
        (lambda: with_negative("blurry", cfg=8.0), "Set cfg to 1"),
        (lambda: with_negative("blurry"), "no negative prompt"),
        (lambda: ksampler(sampler_name="euler"), "Choose the lcm sampler"),
        (lambda: redrawing(0.7), "above 0.667 discards the picture"),
        (lambda: averaging(asking(*GREEN), 0.5), "differ in length"),
        (lambda: averaging("green", 0.0), "differ in length"),
        (lambda: mini(width=128, height=128), "may draw poorly at 128 x 128"),
        (lambda: ksampler(width=512, height=512), "may draw poorly at 512 x 512"),
        (with_area, "percentages"),
        (lambda: mini("inpainting", megapixels=0.06), "mask is empty"),
        (lambda: mini(text="red " * 400), "longer than 299 tokens"),
    ],
)
def test_a_habit_gets_its_one_answer(client, make, answer):
    (notice,) = notices(client, make())
    assert answer in notice


@pytest.mark.parametrize(
    "make",
    [
        lambda: mini(text="a poster (16:9), at 12:30 (noon)"),
        ksampler,
        lambda: averaging("a green square", 0.3),
        lambda: with_negative(" "),
        lambda: ksampler(sampler_name="euler", steps=1),
        lambda: redrawing(0.66),
        lambda: redrawing(1.0),
        lambda: mini("sampler_custom_advanced", width=256, height=256),
    ],
)
def test_sound_settings_get_none(client, make):
    assert notices(client, make()) == []


def test_the_console_hears_it_once_and_each_client_only_its_own(server, client):
    with listening(server) as other:
        assert notices(client, ksampler(sampler_name="heun")) == notices(client, ksampler(sampler_name="ddim")) != []
        assert notices(other, ksampler()) == []
    assert server.log.count("Choose the lcm sampler") == 1


@pytest.mark.parametrize("name", ["ksampler", "sampler_custom_advanced", "install_check"])
def test_the_stock_empty_latent_gives_its_size(server, name):
    graph = mini(name, text=asking(*RED), width=320, height=256)
    if name == "install_check":
        swap(graph, "SanaSprintEmptyLatent", "EmptyLatentImage", "width height batch_size")
    assert server.run(graph)[0].size == (320, 256)
    assert shown(server.run(set_inputs(graph, width=256))[0]) == RED


def mixed(server, node, first, second, **inputs):
    graph = mini()
    names = (
        ("conditioning_1", "conditioning_2")
        if node == "ConditioningCombine"
        else ("conditioning_to", "conditioning_from")
    )
    prompts = dict(zip(names, (prompt(graph, first), prompt(graph, second)), strict=True))
    return server.run(set_inputs(graph, positive=add(graph, node, **prompts, **inputs)))[0]


def test_concat_reads_both_prompts(server):
    (first,) = server.run(mini(text=asking(*RED)))
    assert shown(mixed(server, "ConditioningConcat", asking(*RED), asking(*RED))) == RED
    assert level_gap(mixed(server, "ConditioningConcat", asking(*RED), asking(*GREEN)), first) > 30
    assert mixed(server, "ConditioningConcat", "red " * 290, "blue " * 290).size == (256, 256)


def test_combine_blends_prompts_of_different_lengths(server):
    assert shown(mixed(server, "ConditioningCombine", asking(*RED), "red circle on blue")) == RED
    picture = mixed(server, "ConditioningCombine", asking("red", "circle", "black"), "red circle on white")
    assert all(60 < level < 200 for level in picture.getpixel((4, 4)))


@pytest.mark.parametrize(("strength", "expected"), [(1.0, RED), (0.9, RED), (0.1, GREEN), (0.0, GREEN)])
def test_average_moves_from_one_prompt_to_the_other(server, strength, expected):
    picture = mixed(server, "ConditioningAverage", asking(*RED), asking(*GREEN), conditioning_to_strength=strength)
    assert shown(picture) == expected
