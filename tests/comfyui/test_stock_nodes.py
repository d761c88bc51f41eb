"""Every stock node that changes a MODEL or encodes a prompt: it has its effect, or the user is told."""

import pytest

from benchmarks.server import set_inputs
from support.compare import level_gap
from support.graphs import add, mini, output_of, swap
from support.listener import RawError

# Settings that should matter, where the defaults do not.
SETTINGS = {
    "ModelSamplingDiscrete": {"sampling": "lcm"},
    "ModelNoiseScale": {"noise_scale": 2.0},
    "ModelComputeDtype": {"dtype": "bf16"},
    "CFGOverride": {"cfg": 3.0},
    "UNetSelfAttentionMultiply": {"out": 0.2},
    "UNetCrossAttentionMultiply": {"out": 0.2},
    "UNetTemporalAttentionMultiply": {"self_structural": 0.2, "cross_structural": 0.2},
    "Epsilon Scaling": {"scaling_factor": 1.3},
    "ContextWindowsManual": {"context_length": 4, "context_overlap": 0, "dim": 2},
    "WanContextWindowsManual": {"context_length": 9, "context_overlap": 0},
    "LTXVContextWindows": {"context_length": 17, "context_overlap": 0},
    "ChromaRadianceOptions": {"nerf_tile_size": 8},
    "LazyCache": {"reuse_threshold": 3.0, "start_percent": 0.0},
    "TorchCompileModel": {"backend": "cudagraphs"},
    "ScaleROPE": {"scale_x": 2.0},
}
# They choose where and how a model runs, and are not meant to change a picture.
NOT_ABOUT_THE_PICTURE = {"MultiGPU_WorkUnits", "SelectModelDevice", "wanBlockSwap"}
# They need a file of their own: a LoRA, which has its own tests, or a part of another model.
FILE_TYPES = {"MODEL_PATCH", "LORA_MODEL", "AUDIO", "PHOTOMAKER", "GLIGEN", "HOOKS", "CLIP_VISION_OUTPUT"}
PLAIN_VALUES = {"STRING": "a red circle", "BOOLEAN": False, "INT": 1, "FLOAT": 1.0}


@pytest.fixture(scope="module")
def stock(server):
    return {name: node for name, node in server.ask("/object_info").items() if not name.startswith("SanaSprint")}


def kinds_of(node):
    return [spec[0] if isinstance(spec[0], str) else "COMBO" for spec in node["input"].get("required", {}).values()]


def filled_in(graph, name, node):
    """The node's inputs, or None if it needs a file."""
    model, sampler = output_of(graph, "SanaSprintDenoiserLoader"), graph["6"]["inputs"]
    links = {
        "MODEL": lambda: model,
        "CLIP": lambda: output_of(graph, "SanaSprintGemmaLoader"),
        "VAE": lambda: output_of(graph, "SanaSprintVAELoader"),
        "CONDITIONING": lambda: sampler["positive"],
        "IMAGE": lambda: add(graph, "EmptyImage", width=256, height=256, batch_size=1, color=0),
        "LATENT": lambda: sampler["latent_image"],
        "LATENT_OPERATION": lambda: add(graph, "LatentOperationTonemapReinhard", multiplier=0.5),
    }
    inputs = {}
    for (key, spec), kind in zip(node["input"]["required"].items(), kinds_of(node), strict=True):
        options = spec[1] if len(spec) > 1 else {}
        choices = spec[0] if isinstance(spec[0], list) else options.get("options")
        if key == "model2":
            inputs[key] = add(graph, "UNetCrossAttentionMultiply", model=model, q=1.0, k=1.0, v=1.0, out=0.1)
        elif kind in links:
            inputs[key] = links[kind]()
        elif kind == "COMBO" and choices and not key.endswith("_name"):
            inputs[key] = options.get("default", choices[0])
        elif kind in PLAIN_VALUES:
            is_a_ratio = "model2" in node["input"]["required"] and kind == "FLOAT"
            inputs[key] = 0.2 if is_a_ratio else options.get("default", PLAIN_VALUES[kind])
        else:
            assert kind in FILE_TYPES or kind.startswith("COMFY_") or kind == "COMBO", (name, kind)
            return None
    return inputs | {key: value for key, value in SETTINGS.get(name, {}).items() if key in inputs}


def job(sampler, masked):
    graph = mini(steps=4)
    if masked:  # for Differential Diffusion
        soft = add(graph, "SolidMask", value=0.5, width=8, height=8)
        set_inputs(
            graph,
            latent_image=add(graph, "SetLatentNoiseMask", samples=graph["6"]["inputs"]["latent_image"], mask=soft),
        )
    if sampler == "KSampler":
        negative = add(graph, "CLIPTextEncode", clip=output_of(graph, "SanaSprintGemmaLoader"), text="green")
        settings = {"cfg": 2.0, "sampler_name": "lcm", "scheduler": "simple", "denoise": 1.0, "negative": negative}
        swap(graph, "SanaSprintSampler", sampler, "model positive latent_image seed steps", **settings)
    return graph


@pytest.mark.parametrize("sampler", ["SanaSprintSampler", "KSampler"])
def test_no_model_node_is_silently_idle(client, stock, sampler, record_property):
    usual = {masked: client.outcome(job(sampler, masked)) for masked in (False, True)}
    verdicts = {}
    for name, node in stock.items():
        if "MODEL" not in kinds_of(node) or "MODEL" not in node["output"] or name in NOT_ABOUT_THE_PICTURE:
            continue
        masked = name == "DifferentialDiffusion"
        graph = job(sampler, masked)
        if (inputs := filled_in(graph, name, node)) is None:
            continue
        graph["6"]["inputs"]["model"] = [add(graph, name, **inputs)[0], node["output"].index("MODEL")]
        verdicts[name] = verdict(client, graph, usual[masked])
    record_property("verdicts", str(verdicts))
    assert len(verdicts) > 40
    assert verdicts["TemporalScoreRescaling"] != "error"  # It takes the logit of sigma.
    assert {name: said for name, said in verdicts.items() if said not in ("changes", "notice", "error")} == {}


def verdict(client, graph, usual):
    try:
        pictures, notices, error = client.outcome(graph)
    except RawError as raw:
        return "notice" if set(raw.notices) - set(usual.notices) else str(raw)
    if error:
        return "error"
    if set(notices) - set(usual.notices):
        return "notice"
    return "changes" if level_gap(pictures[0], usual.pictures[0]) > 1 else "nothing"


def test_no_prompt_node_ends_in_a_raw_error(client, stock):
    verdicts, usual = {}, client.outcome(mini(text="a green square", steps=4))
    for name, node in stock.items():
        graph = job("SanaSprintSampler", masked=False)
        is_an_encoder = "CLIP" in kinds_of(node) and node["output"] == ["CONDITIONING"]
        if is_an_encoder and (inputs := filled_in(graph, name, node)):
            graph["6"]["inputs"]["positive"] = add(graph, name, **inputs)
            verdicts[name] = verdict(client, graph, usual)
    assert verdicts["CLIPTextEncodeSDXL"] == "error"
    assert {name: said for name, said in verdicts.items() if said not in ("changes", "notice", "error")} == {}


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("PerturbedAttentionGuidance", "patches layers that Sana does not have"),
        ("SkipLayerGuidanceDiT", "changed nothing"),
        ("TomePatchModel", "patches layers"),
        ("PatchModelAddDownscale", "patches layers"),
        ("ModelSamplingAuraFlow", "has its own schedule"),
        ("ModelSamplingDiscrete", "for another kind of model"),
        ("NAGuidance", "A negative prompt goes into the Sana Sprint Sampler"),
        ("FreeU_V2", "this node is for another model"),
    ],
)
def test_what_the_common_ones_are_told(client, stock, name, words):
    graph = mini(seed=5)
    graph["6"]["inputs"]["model"] = add(graph, name, **filled_in(graph, name, stock[name]))
    _, notices, error = client.outcome(graph)
    assert words in (error or notices[0])


def test_training_is_refused(client, stock):
    graph, node = mini(), stock["TrainLoraNode"]
    required = {key: spec for key, spec in node["input"]["required"].items() if key != "existing_lora"}
    inputs = filled_in(graph, "TrainLoraNode", node | {"input": {"required": required}})
    trained = add(graph, "TrainLoraNode", **inputs, existing_lora="[None]")
    add(graph, "PreviewAny", source=[trained[0], len(node["output"]) - 1])
    assert "cannot train Sana" in client.outcome(graph).error
