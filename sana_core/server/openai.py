"""OpenAI's image API, with the extra fields that vLLM and SGLang take."""

import re
import time
from asyncio import Lock, to_thread
from collections.abc import Callable
from typing import Annotated, Any, ClassVar, Literal

from fastapi import APIRouter, HTTPException, Request, Response
from pydantic import BaseModel, Field
from starlette.datastructures import UploadFile
from starlette.formparsers import MultiPartException, MultiPartParser

from ..errors import SanaError, explaining
from ..limits import MAX_GUIDANCE, check_whole
from ..pictures.masks import to_mask
from ..pictures.sizes import Size
from ..pictures.writing import DEFAULT_QUALITY
from ..sampling.schedule import DEFAULT_GUIDANCE
from ..settings import Settings
from .guard import MAX_BODY_BYTES, MAX_SIDE
from .service import MODEL_NAME, Body, Count, Service, Share, Steps, Text, answer
from .uploads import Upload

_PICTURE_FIELD = re.compile(r"(image|mask)s?(\[.*\])?")


class Generation(Body):
    REFUSED: ClassVar = {
        "background": ("opaque",),
        "style": ("vivid",),
        "frame_count": (1,),
        "svg": (),
        "encrypted_edit_state": (),
        "previous_request_id": (),
    }

    prompt: Text
    n: Count = 1
    size: Annotated[str, Field(pattern=r"^[0-9]{1,9}x[0-9]{1,9}$")] | None = None
    num_inference_steps: Steps = 0
    guidance_scale: Annotated[float, Field(ge=0, le=MAX_GUIDANCE)] = DEFAULT_GUIDANCE
    output_format: Literal["png", "jpeg", "webp"] = "png"
    output_compression: Annotated[int, Field(ge=0, le=100)] = DEFAULT_QUALITY
    response_format: Literal["b64_json", "url"] = "b64_json"
    stream: bool = False

    def sides(self) -> Size | None:
        if self.size is None:
            return None
        width, height = (check_whole("a side of size", int(side), 1, MAX_SIDE) for side in self.size.split("x"))
        return width, height

    def settings(self, **more: Any) -> Settings:
        if self.stream:
            raise SanaError("pictures are not streamed; leave stream out")
        return Settings(
            self.prompt,
            self.negative_prompt,
            self.seed,
            steps=self.num_inference_steps,
            guidance=self.guidance_scale,
            batch_size=self.n,
            **more,
        )


class Edit(Generation):
    strength: Share | None = None
    source_prompt: Text | None = None


class _Inline(BaseModel):
    image_url: str


class _JsonEdit(Edit):
    REFUSED: ClassVar = Edit.REFUSED | {"image": (), "markup": ()}

    images: Annotated[list[_Inline], Field(min_length=1, max_length=1)]
    mask: _Inline | None = None


def _read_json(data: bytes) -> tuple[Edit, Upload, Upload | None]:
    body = _JsonEdit.model_validate_json(data)
    image = Upload.of_base64("images", body.images[0].image_url)
    return body, image, Upload.of_base64("mask", body.mask.image_url) if body.mask else None


class _InMemory(MultiPartParser):
    spool_max_size = MAX_BODY_BYTES  # Starlette would write a large file to the disk.


async def _read_form(request: Request) -> tuple[Edit, Upload, Upload | None]:
    with explaining("the form cannot be read", "send it as multipart/form-data", MultiPartException, ValueError):
        form = await _InMemory(request.headers, request.stream(), max_files=32, max_fields=64).parse()
    fields: dict[str, str] = {}
    uploads: dict[str, list[Upload]] = {"image": [], "mask": []}
    for key, part in form.multi_items():
        name = key.removesuffix("[]")
        if isinstance(part, UploadFile) and name in uploads:
            uploads[name].append(Upload.of(name, await part.read()))
        elif isinstance(part, UploadFile):
            raise SanaError(f"the file {key[:40]!r} has no use here; send only `image` and `mask`")
        elif part and (_PICTURE_FIELD.fullmatch(key) or "\0" in part):
            raise SanaError(f"{key[:40]!r} came as text; send a picture as a file, with a file name")
        else:
            fields[key] = part
    images, masks = uploads.values()
    if len(images) != 1 or len(masks) > 1:
        raise SanaError(
            f"the form has {len(images)} pictures and {len(masks)} masks;"
            " send one picture, as the file `image`, and at most one `mask`"
        )
    return Edit.model_validate(fields), images[0], masks[0] if masks else None


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v1")
    one_at_a_time = Lock()

    async def respond(
        request: Request, body: Generation, settings: Settings, photo: Size = (0, 0), **inputs: Callable[[], Any]
    ) -> Response:
        size = settings.width or photo[0], settings.height or photo[1]
        file_format = body.output_format.replace("jpeg", "jpg")
        drawn = await service.draw(request, settings, size, inputs, file_format, max(1, body.output_compression))
        prefix = f"data:image/{body.output_format};base64,".encode() if body.response_format == "url" else b""
        return answer(
            {
                "created": int(time.time()),
                "size": f"{size[0]}x{size[1]}",
                "output_format": body.output_format,
                "num_inference_steps": settings.steps,
                "guidance_scale": settings.guidance,
                "data": [{body.response_format: prefix + file, "seed": alone.seed} for alone, file in drawn],
            }
        )

    @router.get("/models")
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [await model(MODEL_NAME)]}

    @router.get("/models/{name}")
    async def model(name: str) -> dict[str, Any]:
        if name != MODEL_NAME:
            raise HTTPException(404, f"there is no such model; the only one is {MODEL_NAME}")
        return {"id": MODEL_NAME, "object": "model", "created": 0, "owned_by": "local"}

    @router.post("/images/generations")
    async def generations(body: Generation, request: Request) -> Response:
        return await respond(request, body, service.fitted(body.settings(), body.sides() or (service.native_side,) * 2))

    @router.post("/images/edits")
    async def edits(request: Request) -> Response:
        if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            body, image, mask = await _read_form(request)
        else:
            body, image, mask = await to_thread(_read_json, await request.body())
        async with one_at_a_time:  # This decodes a picture outside the queue.
            if mask is not None and not await to_thread(mask.has_a_hole):
                raise SanaError("mask has no transparency; erase the part that is to change")
            if mask is None and body.source_prompt is None and await to_thread(image.has_a_hole):
                mask = image
        inputs: dict[str, Callable[[], Any]] = {"image": image.picture}
        if mask is not None:
            inputs["mask"] = lambda: to_mask(mask.picture(), repaints="transparent")
        repaints = mask is not None and body.source_prompt is None and body.strength is None
        settings = body.settings(strength=1 if repaints else body.strength, source_prompt=body.source_prompt)
        is_careful = mask is not None or body.source_prompt is not None
        size = body.sides() or (None if is_careful else image.size)
        return await respond(request, body, service.fitted(settings, size, is_careful), image.size, **inputs)

    return router
