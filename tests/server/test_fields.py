"""A field that would change the picture is honoured, or refused by its name."""

import base64
import io
import shutil

import pytest
from PIL import Image, ImageChops

from benchmarks.photos import grainy, mask_of
from benchmarks.picture_server import decoded
from sana_core.pictures.regions import Box
from support.compare import level_gap
from support.graphs import asking, shown

RED = asking("red", "circle", "blue")
USUAL = {"prompt": RED, "seed": 1, "width": 256, "height": 256}
HELD = {"seed": 1, "steps": 4, "guidance": 5}
openai = pytest.importorskip("openai", reason="needs the openai client")


def data_url(picture):
    file = io.BytesIO()
    picture.save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"


def changed(one, other):
    return Box(*ImageChops.difference(one, other).getbbox())


def test_only_the_masked_region_is_drawn_and_the_photo_keeps_its_size(web_ui, mini):
    photo, place = Image.new("RGB", (4300, 400), (40, 80, 220)), Box(4000, 100, 4200, 300)
    mask = mask_of(photo.size, place)
    job = {"prompt": RED, "seed": 1, "images": [photo], "mask_image": mask, "denoising_strength": 1}
    result = web_ui.img2img(mask_blur=0, inpaint_full_res_padding=40, **job)
    assert (result.info["width"], shown(result.image.crop(place))) == (4300, ("red", "circle", "blue"))
    assert level_gap(result.image, mini(RED, image=photo, mask=mask, strength=1, mask_padding=40, **HELD)[0]) <= 1
    blurred = changed(web_ui.img2img(mask_blur=8, **job | {"prompt": "a white background"}).image, photo)
    assert blurred.joined(place.grown(4)) == blurred and blurred.joined(place.grown(32)) == place.grown(32)
    assert web_ui.img2img(inpaint_full_res=False, **job).image.size == (512, 512)


def test_a_picture_of_another_shape_is_stretched_or_cropped(web_ui):
    photo = Image.new("RGB", (512, 256), "blue")
    photo.paste("red", (0, 0, 64, 256))
    results = (web_ui.img2img([photo], resize_mode=mode, denoising_strength=0, **USUAL) for mode in (0, 1))
    assert [result.image.getpixel((9, 9)) for result in results] == [(255, 0, 0), (0, 0, 255)]


def test_the_second_pass(web_ui, mini):
    result = web_ui.txt2img(enable_hr=True, hr_scale=2, **USUAL)
    assert result.info.items() >= {"width": 512, "denoising_strength": 0.4}.items()
    assert level_gap(result.image, mini(RED, upscale=2, strength=0.4, **HELD)[0]) <= 1


@pytest.mark.parametrize(
    "field",
    [
        {"styles": ["ink"]},
        {"restore_faces": True},
        {"seed_resize_from_w": 512},
        {"script_name": "x/y/z plot"},
        {"alwayson_scripts": {"ControlNet": {"args": [{"enabled": False}, {"module": "canny"}]}}},
        {"alwayson_scripts": {"ADetailer": {"args": [True, {}]}}},
        {"hr_resize_x": 900, "enable_hr": True},
        {"hr_resize_y": "tall"},
        {"hr_prompt": "other", "enable_hr": True},
        {"hr_scale": 0.5, "enable_hr": True},
        {"resize_mode": 2, "images": [Image.new("RGB", (9, 5))]},
        {"inpainting_fill": 2, "images": [Image.new("RGB", (9, 9))], "mask_image": Image.new("L", (9, 9))},
        {"initial_noise_multiplier": 0.5, "images": [Image.new("RGB", (9, 9))]},
    ],
    ids=lambda field: next(iter(field)),
)
def test_automatic1111s_fields_that_are_refused(web_ui, field):
    with pytest.raises(RuntimeError, match=f"400.*{next(iter(field))}"):
        (web_ui.img2img if "images" in field else web_ui.txt2img)(**USUAL, **field)


def test_their_neutral_values_pass(web_ui, images):
    scripts = {"ADetailer": {"args": [False, {"ad_model": "a"}]}, "ControlNet": {"args": [{"enabled": False}]}}
    idle = {"alwayson_scripts": scripts, "hr_resize_x": 900, "seed_resize_from_w": -1, "sampler_name": "DDIM"}
    assert level_gap(web_ui.txt2img(**USUAL, **idle).image, web_ui.txt2img(**USUAL).image) == 0
    assert images.generate(prompt=RED, background="opaque", style="vivid", quality="hd").data


def test_openais_fields(images):
    (picture,) = images.generate(prompt=RED, response_format="url", output_format="webp").data
    start, encoded = picture.url.split(",")
    assert (start, shown(decoded(encoded))) == ("data:image/webp;base64", ("red", "circle", "blue"))
    with pytest.raises(openai.BadRequestError, match="background"):
        images.generate(prompt=RED, background="transparent")
    assert images._client.models.retrieve("sana-sprint").id == "sana-sprint"
    with pytest.raises(openai.NotFoundError):
        images._client.models.retrieve("dall-e-3")


def test_an_edit_as_json(images):
    photo, place = grainy((900, 700), "blue"), Box(600, 400, 800, 600)
    mask = Image.new("RGBA", photo.size, "black")
    mask.paste((0, 0, 0, 0), place)
    sent = {"prompt": RED, "images": [{"image_url": data_url(photo)}]}
    answer = images.edit(**sent, extra_body={"seed": 1, "mask": {"image_url": data_url(mask)}})
    result = decoded(answer.data[0].b64_json)
    assert (changed(result, photo), shown(result.crop(place))) == (place, ("red", "circle", "blue"))
    for given in ({"file_id": "file-1"}, {"image_url": "photo.png"}):
        with pytest.raises(openai.BadRequestError, match="images"):
            images.edit(prompt=RED, images=[given])


def test_each_request_has_its_own_loras(web_ui, images, mini, lora_folder):
    assert [each["name"] for each in web_ui.get_loras()] == ["ink", "oil", "styles/chalk"]
    for tags, loras in [
        ("<lora:ink:0.8>", [("ink", 0.8)]),
        ("", []),
        (" <lora:styles/chalk><lora:ink:-1>", [("styles/chalk", 1), ("ink", -1)]),
    ]:
        files = [(lora_folder / f"{name}.safetensors", strength) for name, strength in loras]
        (expected,) = mini(RED, loras=files, **HELD)
        assert level_gap(web_ui.txt2img(**USUAL | {"prompt": RED + tags}).image, expected) <= 1
        answer = images.generate(
            prompt=RED + tags, extra_body={"seed": 1, "num_inference_steps": 4, "guidance_scale": 5}
        )
        assert level_gap(decoded(answer.data[0].b64_json), expected) <= 1


def test_a_loras_name_is_no_path_and_its_folder_is_not_told(images, lora_folder):
    shutil.copy(lora_folder / "ink.safetensors", lora_folder.parent / "outside.safetensors")
    (lora_folder / "cut.safetensors").write_bytes(b"short")
    for tag in ("absent", "../outside", lora_folder / "ink", "cut", "ink:nan", "ink:strong", "ink>" + "<lora:oil>" * 8):
        with pytest.raises(openai.BadRequestError) as refusal:
            images.generate(prompt=f"a <lora:{tag}>")
        assert tag == lora_folder / "ink" or "private" not in str(refusal.value)
    (lora_folder / "cut.safetensors").unlink()
