"""What people do out of habit either works, or is explained to the client that queued the job."""

import itertools

import pytest

from benchmarks.server import set_inputs
from support.compare import level_gap
from support.graphs import add, asking, mini, mini_on_latents, output_of, shown, swap
from support.listener import listening

RED, GREEN = ("red", "circle", "blue"), ("green", "square", "white")
SEEDS = itertools.count(100)  # a cached node says nothing


def ksampler(**inputs):
    return mini("ksampler", **{"text": asking(*RED), "width": 256, "height": 256, "seed": next(SEEDS)} | inputs)


def prompt(graph, text):
    return add(graph, "CLIPTextEncode", clip=output_of(graph, "SanaSprintGemmaLoader"), text=text)


def with_negative(text, **inputs):
    graph = ksampler(**inputs)
    return set_inputs(graph, negative=prompt(graph, text))


def redrawing(denoise, side=256):
    graph = ksampler(denoise=denoise)
    pixels = add(graph, "EmptyImage", width=side, height=side, batch_size=1, color=0x808080)
    vae = output_of(graph, "SanaSprintVAELoader")
    return set_inputs(graph, latent_image=add(graph, "VAEEncode", pixels=pixels, vae=vae))


def with_area():
    graph = mini(seed=next(SEEDS))
    area = {"width": 64, "height": 64, "x": 0, "y": 0, "strength": 1.0}
    return set_inputs(graph, positive=add(graph, "ConditioningSetArea", conditioning=prompt(graph, "red"), **area))


def with_the_last_layer_skipped():
    graph = mini()
    clip = add(graph, "CLIPSetLastLayer", clip=output_of(graph, "SanaSprintGemmaLoader"), stop_at_clip_layer=-2)
    return set_inputs(graph, positive=add(graph, "CLIPTextEncode", clip=clip, text="red"))


def with_a_reference_latent():
    graph = mini()
    latent = output_of(graph, "SanaSprintEmptyLatent")
    return set_inputs(graph, positive=add(graph, "ReferenceLatent", conditioning=prompt(graph, "red"), latent=latent))


def with_another_packs_encoder_node():
    graph = mini()
    return set_inputs(
        graph, positive=add(graph, "BareEncoder", clip=output_of(graph, "SanaSprintGemmaLoader"), text="red")
    )


def averaging(other, strength):
    graph = mini(seed=next(SEEDS))
    prompts = {"conditioning_to": prompt(graph, "a red circle"), "conditioning_from": prompt(graph, other)}
    return set_inputs(graph, positive=add(graph, "ConditioningAverage", **prompts, conditioning_to_strength=strength))


@pytest.mark.parametrize(
    ("make", "answer"),
    [
        (lambda: mini(text="a circle <lora:style:0.8>"), "Sana Sprint LoRA Loader"),
        (lambda: ksampler(text="a square <lora:style>"), "Sana Sprint LoRA Loader"),
        (lambda: ksampler(scheduler="normal"), "spends 1 of 2 steps"),
        (lambda: ksampler(scheduler="karras"), "spends 1 of 2 steps"),
        (lambda: mini(strength=0.6), "latent is empty"),
        (lambda: ksampler(denoise=0.5), "latent is empty"),
        (lambda: redrawing(1.0), "encoded picture is discarded"),
        (lambda: mini_on_latents("image_to_image", strength=1.0), "encoded picture is discarded"),
        (lambda: mini_on_latents("image_to_image", strength=0.0), "does nothing"),
        (lambda: mini(aspect_ratio="1344 x 768 (1.75:1)", strength=0.0), "wins over the sides 256 x 256"),
        (lambda: redrawing(0.6, side=287), "287 x 287 is cropped to 256 x 256"),
        (lambda: mini(seed=1000, variation_strength=0.5), "is the seed itself"),
        (with_the_last_layer_skipped, "CLIP Set Last Layer has no effect"),
        (with_a_reference_latent, "reference_latents"),
        (lambda: with_negative("blurry", cfg=8.0), "Set cfg to 1"),
        (lambda: with_negative("blurry"), "Connect it to the Sana Sprint Sampler"),
        (lambda: ksampler(sampler_name="euler"), "Choose the lcm sampler"),
        (lambda: redrawing(0.7), "discards the picture above steps / (steps + 1)"),
        (lambda: mini(width=128, height=128), "may draw poorly at 128 x 128"),
        (lambda: ksampler(width=512, height=512), "may draw poorly at 512 x 512"),
        (with_area, "percentages"),
        (lambda: mini_on_latents("inpainting", megapixels=0.06), "mask is empty"),
        (lambda: mini(text="red " * 400), "longer than 299 tokens"),
    ],
)
def test_a_habit_gets_its_one_answer(client, make, answer):
    (notice,) = (text for text in client.notices(make()) if "does nothing" not in text or answer in text)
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
        lambda: redrawing(0.6, side=263),
        lambda: mini(text="a (red:1.3) circle"),
        lambda: ksampler(steps=4),
        lambda: ksampler(steps=20, scheduler="ddim_uniform"),
        with_another_packs_encoder_node,
        lambda: mini("sampler_custom_advanced", width=256, height=256),
    ],
)
def test_sound_settings_get_none(client, make):
    assert client.notices(make()) == []


def test_float8_in_a_stored_workflow_is_read_as_int8(server):
    seed, pictures = next(SEEDS), {}
    for dtype in ("float8", "int8", "float32"):
        graph = mini(seed=seed)
        for node in graph.values():
            if node["class_type"] in ("SanaSprintDenoiserLoader", "SanaSprintVAELoader"):
                node["inputs"]["dtype"] = dtype
        pictures[dtype] = server.run(graph)[0].tobytes()
    assert pictures["float8"] == pictures["int8"] != pictures["float32"]


def test_the_console_hears_it_once_and_each_client_only_its_own(server, client):
    with listening(server) as other:
        assert client.notices(ksampler(sampler_name="heun")) == client.notices(ksampler(sampler_name="ddim")) != []
        assert other.notices(ksampler()) == []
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


@pytest.mark.parametrize("sampler", [mini, ksampler])
def test_an_empty_mask_is_named_in_every_job(client, sampler):
    for _ in range(2):
        graph = sampler(seed=next(SEEDS))
        latent, mask = (
            add(graph, "SanaSprintEmptyLatent", width=256, height=256, batch_size=1),
            {"width": 8, "height": 8},
        )
        masked = add(graph, "SetLatentNoiseMask", samples=latent, mask=add(graph, "SolidMask", value=0.0, **mask))
        _, events = client.run(set_inputs(graph, latent_image=masked))
        (notice,) = (data for kind, data in events if kind == "sana_sprint.notice")
        assert ("mask is empty" in notice["text"], notice["every_time"]) == (True, True)


@pytest.mark.parametrize("then", ["SanaSprintSampler", "SanaSprintDecode"])
@pytest.mark.parametrize(
    ("node", "inputs", "answer"),
    [
        (
            "LatentUpscale",
            {"upscale_method": "bilinear", "width": 64, "height": 64, "crop": "disabled"},
            "is 256 x 256",
        ),
        ("LatentCrop", {"width": 64, "height": 64, "x": 0, "y": 0}, "is 256 x 256"),
        ("LatentComposite", {"x": 8, "y": 0, "feather": 0}, "four times as far"),
        ("LatentUpscaleBy", {"upscale_method": "bilinear", "scale_by": 1.25}, None),
    ],
)
def test_a_node_that_counts_cells_of_8_px_is_named_before_the_work(client, then, node, inputs, answer):
    graph = mini(seed=next(SEEDS))
    first = output_of(graph, "SanaSprintSampler")
    sockets = ("samples_to", "samples_from") if node == "LatentComposite" else ("samples",)
    edited = add(graph, node, **dict.fromkeys(sockets, first), **inputs)
    if then == "SanaSprintSampler":
        edited = add(graph, then, **graph[first[0]]["inputs"] | {"latent_image": edited, "strength": 0.5})
    graph[output_of(graph, "SanaSprintDecode")[0]]["inputs"]["samples"] = edited
    _, events = client.run(graph)
    notices = [data for kind, data in events if kind == "sana_sprint.notice"]
    assert [graph[notice["node"]]["class_type"] for notice in notices] == ([then] if answer else [])
    assert all(node in each["text"] and answer in each["text"] and "Decode" in each["text"] for each in notices)


def test_a_prompt_with_a_range_acts_in_the_first_step(server):
    graph = mini(steps=1)
    (expected,) = server.run(graph)
    ranged = add(
        graph, "ConditioningSetTimestepRange", conditioning=output_of(graph, "SanaSprintTextEncode"), start=0, end=1
    )
    assert level_gap(server.run(set_inputs(graph, positive=ranged))[0], expected) <= 1


@pytest.mark.parametrize(
    ("node", "inputs", "words"),
    [
        ("ConditioningSetArea", {"width": 64, "height": 64, "x": 128, "y": 0}, "starts at 512, 0, outside"),
        ("ConditioningSetAreaPercentage", {"width": 0.5, "height": 0.5, "x": 0, "y": 1.0}, "starts at 0, 256, outside"),
    ],
)
def test_an_area_past_the_edge(client, node, inputs, words):
    graph = mini()
    area = add(graph, node, conditioning=prompt(graph, "red"), strength=1.0, **inputs)
    assert words in client.outcome(set_inputs(graph, positive=area)).error


@pytest.mark.parametrize("sampler", [mini, ksampler])
def test_another_encoders_prompt_of_the_right_width(client, sampler):
    graph = sampler()
    (notice,) = client.notices(set_inputs(graph, positive=add(graph, "OtherEncoder", width=64)))
    assert "not encoded by the Sana Sprint Gemma Loader" in notice


def test_another_packs_scm_is_not_taken_for_ours(client):
    graph = mini("sampler_custom_advanced", width=256, height=256)
    assert "scm sampler of" in client.outcome(set_inputs(graph, sampler=add(graph, "OtherScm", name="scm"))).error
