"""Workflows that were made for ComfyUI_ExtraModels: which nodes and files they become."""

import copy
import shutil

import pytest

from sana_core.hub.catalogue import BUNDLED, package
from sana_core.hub.comfyui import MODEL_FOLDERS
from support.models import write_plain
from support.old_workflows import PLAIN, SPRINT, as_saved, old_graph

STOCK = {"KSampler": None, "VAEDecode": None, "SaveImage": None}
DEFAULTS = ["sana-sprint-q8_0.gguf", "gemma-2-2b-it-q4_k_m.gguf", "dc-ae-f16.gguf"]
MINI = ["install-check-denoiser.safetensors", "install-check/model.safetensors", "install-check-dc-ae.safetensors"]


@pytest.fixture
def translated(nodes, models):
    from sana_pack.nodes.migration.files import FileChooser
    from sana_pack.nodes.migration.translation import summary, translate

    def translated(graph, known=()):
        import folder_paths

        folder_paths.filename_list_cache.clear()
        files = FileChooser()
        changes = translate(graph, {*nodes, *STOCK, *known}, files)
        return summary(changes, files) if changes else None

    return translated


def files_of(graph):
    return [next(iter(graph[key]["inputs"].values())) for key in "123"]


def place(source, target):
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def test_sprints_graph(translated):
    said = translated(graph := old_graph("a fox"))
    assert graph["9"] == {
        "class_type": "SanaSprintSampler",
        "inputs": {
            "model": ["1", 0], "positive": ["4", 0], "negative": ["5", 0], "latent_image": ["7", 0], "seed": 3,
            "steps": 2, "guidance": 6.0, "strength": 1, "negative_scale": 1.0,
        },
    }  # fmt: skip
    assert graph["7"]["inputs"] == {"width": 352, "height": 704, "batch_size": 1}
    assert [graph[key]["inputs"]["use_instruction"] for key in "45"] == [True, False]
    assert not graph.keys() & {"6", "8"}
    assert "KSampler with scm became the Sana Sprint Sampler" in said


@pytest.mark.parametrize(
    ("model", "ratio", "size"),
    [
        ("1024px", "1.00", (1024, 1024)),
        ("1024px", "0.52", (704, 1344)),
        ("SanaMS_1600M_P1_D20_4K", "1.75", (5376, 3072)),
        ("2K", "3.88", (3968, 1024)),
        ("SanaMS_600M_P1_D28", "0.28", (512, 1856)),
    ],
)
def test_sizes(translated, model, ratio, size):
    graph = old_graph("a fox")
    graph["6"]["inputs"] = {"model": model, "ratio": ratio}
    translated(graph)
    assert (graph["7"]["inputs"]["width"], graph["7"]["inputs"]["height"]) == size


def test_the_installed_pack_keeps_its_graphs(translated):
    graph = old_graph("a fox")
    assert (translated(graph, known=["SanaCheckpointLoader"]), graph) == (None, old_graph("a fox"))


def test_files_go_by_their_tensors_and_the_miniature_never_stands_in(translated, models, tiny, tmp_path):
    def chosen(repository=SPRINT):
        said = translated(graph := old_graph("a fox", repository))
        assert all(name in said for name in files_of(graph))
        return files_of(graph)

    assert chosen() == DEFAULTS
    assert chosen(PLAIN)[0] == "Sana_600M_512px.pth"
    for file in package("mini").files:
        place(BUNDLED / file.path, models / MODEL_FOLDERS[file.component] / file.placed_name)
    place(tiny / "gguf" / DEFAULTS[0], models / "diffusion_models/may-be-any-model.gguf")
    assert (chosen(), chosen(PLAIN)[0]) == (DEFAULTS, "Sana_600M_512px.pth")
    assert chosen(SPRINT.replace("0.6B", "1.6B")) == ["sana-sprint-1.6b-bf16.safetensors", *DEFAULTS[1:]]
    translated(graph := old_graph("a fox", MINI[0]))
    assert files_of(graph) == MINI
    place(tiny / "gguf" / DEFAULTS[0], models / "diffusion_models/my-sana.gguf")
    assert chosen() == ["my-sana.gguf", *DEFAULTS[1:]]
    place(tiny / "gguf" / DEFAULTS[1], models / "text_encoders/gemma2.gguf")
    place(tiny / "gguf" / DEFAULTS[2], models / "vae/dcae.gguf")
    (models / "vae/a-sana.safetensors").write_text("another model's")
    assert chosen() == ["my-sana.gguf", "gemma2.gguf", "dcae.gguf"]
    plain = next(write_plain(tmp_path / "plain", qk_norm=None).glob("*.safetensors"))
    for name in ("a.safetensors", "old/Sana_600M_512px.safetensors"):
        place(plain, models / "diffusion_models" / name)
    assert (chosen()[0], chosen(PLAIN)[0]) == ("my-sana.gguf", "old/Sana_600M_512px.safetensors")


def test_a_saved_workflow_keeps_every_link_whole(nodes, models):
    from sana_pack.nodes.migration.files import FileChooser
    from sana_pack.nodes.migration.saved_workflow import translate_workflow

    graph = old_graph("a fox")
    graph["12"] = {"class_type": "EmptyImage", "inputs": {"width": ["6", 0], "height": 64}}
    workflow = as_saved(graph)
    assert translate_workflow(workflow, nodes | STOCK, FileChooser())
    drawn = {node["id"]: node for node in workflow["nodes"]}
    for number, source, source_slot, target, slot, kind in workflow["links"]:
        assert number in drawn[source]["outputs"][source_slot]["links"]
        assert (drawn[target]["inputs"][slot]["link"], drawn[target]["inputs"][slot]["type"]) == (number, kind)
    assert len(workflow["links"]) == sum(each["link"] is not None for node in drawn.values() for each in node["inputs"])
    assert drawn[9]["widgets_values"] == [3, "fixed", 2, 6.0, 1, 1.0, 1000, 0.0, "auto"]
    assert (drawn[13]["type"], drawn[13]["widgets_values"][0]) == ("PrimitiveInt", 352)
    again = copy.deepcopy(workflow)
    assert (translate_workflow(again, nodes | STOCK, FileChooser()), again) == ([], workflow)


def test_the_guidance_is_found_through_a_reroute(translated):
    graph = old_graph("a fox") | {"12": {"class_type": "Reroute", "inputs": {"": ["8", 0]}}}
    graph["9"]["inputs"]["model"] = ["12", 0]
    assert "with guidance 6.0" in translated(graph)
    assert graph["12"]["inputs"] == {"": ["1", 0]}


def test_another_packs_scm_is_left_alone(translated):
    assert translated({"9": old_graph("a fox")["9"]}) is None
