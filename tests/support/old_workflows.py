"""Graphs of our own, with the node names of ComfyUI_ExtraModels."""

SPRINT, PLAIN = "Efficient-Large-Model/Sana_Sprint_0.6B_1024px", "Efficient-Large-Model/Sana_600M_512px"


def old_graph(text, repository=SPRINT, side=None):
    """In the API's form. Without `side`, SanaResolutionSelect gives 512 px."""
    is_sprint = "Sprint" in repository
    sampling = {"steps": 2, "cfg": 1 if is_sprint else 4.5, "sampler_name": "scm" if is_sprint else "euler"}
    links = {
        "model": ["8" if is_sprint else "1", 0],
        "positive": ["4", 0],
        "negative": ["5", 0],
        "latent_image": ["7", 0],
    }
    nodes = [
        ("SanaCheckpointLoader", {"ckpt_name": repository, "model": "SanaMS_1600M_P1_D20", "dtype": "BF16"}),
        ("GemmaLoader", {"model_name": "Efficient-Large-Model/gemma-2-2b-it", "device": "cuda", "dtype": "BF16"}),
        ("ExtraVAELoader", {"vae_name": "mit-han-lab/dc-ae-f32c32-sana-1.1-diffusers", "vae_type": "dcae-f32c32"}),
        ("SanaTextEncode", {"GEMMA": ["2", 0], "text": text}),
        ("GemmaTextEncode", {"GEMMA": ["2", 0], "text": "blurry"}),
        ("SanaResolutionSelect", {"model": "512px", "ratio": "0.50"}),
        ("EmptySanaLatentImage", {"width": side or ["6", 0], "height": side or ["6", 1], "batch_size": 1}),
        ("ScmModelSampling", {"model": ["1", 0], "cfg_scale": 6.0, "zsnr": False}),
        ("KSampler", links | {"seed": 3, **sampling, "scheduler": "simple", "denoise": 1}),
        ("VAEDecode", {"samples": ["9", 0], "vae": ["3", 0]}),
        ("SaveImage", {"images": ["10", 0], "filename_prefix": "old"}),
    ]
    return {str(number): {"class_type": kind, "inputs": inputs} for number, (kind, inputs) in enumerate(nodes, 1)}


_TYPES = {"model": "MODEL", "GEMMA": "GEMMA", "width": "INT", "height": "INT", "vae": "VAE", "images": "IMAGE"}
_TYPES |= {"positive": "CONDITIONING", "negative": "CONDITIONING", "latent_image": "LATENT", "samples": "LATENT"}


def as_saved(graph):
    """As the page saves it."""
    nodes, links = {}, []
    for key, node in graph.items():
        drawn = nodes[key] = {"id": int(key), "type": node["class_type"], "pos": [400 * (int(key) % 4), 90 * int(key)]}
        drawn |= {"size": [300, 200], "flags": {}, "order": 0, "mode": 0, "properties": {}}
        drawn |= {"inputs": [], "outputs": [], "widgets_values": []}
        for name, value in node["inputs"].items():
            if not isinstance(value, list):
                drawn["widgets_values"] += [value, "fixed"] if name == "seed" else [value]
                continue
            kind, outputs = _TYPES[name], nodes[value[0]]["outputs"]
            links.append([len(links) + 1, int(value[0]), value[1], int(key), len(drawn["inputs"]), kind])
            drawn["inputs"].append({"name": name, "type": kind, "link": len(links)})
            if kind == "INT":
                drawn["inputs"][-1]["widget"] = {"name": name}
                drawn["widgets_values"].append(64)
            if len(outputs) == value[1]:
                outputs.append({"name": kind, "type": kind, "links": []})
            outputs[value[1]]["links"].append(len(links))
    return {
        "last_node_id": len(nodes),
        "last_link_id": len(links),
        "nodes": [*nodes.values()],
        "links": links,
        "version": 0.4,
    }
