"""Saved workflows depend on these ids, names and this order. Only optional inputs may be added, and only at the end."""

import pytest

CONTRACT = {
    "SanaSprintDenoiserLoader": ("unet_name:COMBO", "dtype:COMBO native_size:COMBO", "MODEL"),
    "SanaSprintLoraLoader": ("model:MODEL lora_name:COMBO strength_model:FLOAT", "", "MODEL"),
    "SanaSprintGemmaLoader": ("clip_name:COMBO", "dtype:COMBO device:COMBO", "CLIP"),
    "SanaSprintVAELoader": ("vae_name:COMBO", "dtype:COMBO", "VAE"),
    "SanaSprintTextEncode": ("clip:CLIP text:STRING", "use_instruction:BOOLEAN instruction:STRING", "CONDITIONING"),
    "SanaSprintEmptyLatent": ("width:INT height:INT batch_size:INT", "", "LATENT"),
    "SanaSprintSampler": (
        "model:MODEL positive:CONDITIONING latent_image:LATENT seed:INT steps:INT guidance:FLOAT strength:FLOAT",
        "",
        "LATENT",
    ),
    "SanaSprintSchedule": ("steps:INT strength:FLOAT", "", "SIGMAS SAMPLER"),
    "SanaSprintEncode": ("vae:VAE pixels:IMAGE", "", "LATENT"),
    "SanaSprintDecode": ("vae:VAE samples:LATENT", "", "IMAGE"),
}


def test_every_node_is_pinned(nodes):
    assert nodes.keys() == CONTRACT.keys()


@pytest.mark.parametrize("node_id", CONTRACT)
def test_inputs_and_outputs(nodes, node_id):
    schema = nodes[node_id].define_schema()
    required, optional, outputs = (names.split() for names in CONTRACT[node_id])
    assert [f"{each.id}:{each.get_io_type()}" for each in schema.inputs] == required + optional
    assert [each.optional for each in schema.inputs] == [False] * len(required) + [True] * len(optional)
    assert [each.get_io_type() for each in schema.outputs] == outputs


def test_the_seed_has_its_control_widget(nodes):
    inputs = {each.id: each for each in nodes["SanaSprintSampler"].define_schema().inputs}
    assert inputs["seed"].control_after_generate
