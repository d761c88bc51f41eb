"""Thumbnails and the icon. They are drawn, so that no picture is passed off as a model's."""

from PIL import Image, ImageDraw, ImageFont

from .graph import Node, Workflow
from .layout import TITLE, Layout

_SIDE, _ZOOM = 400, 3  # drawn large and scaled down, for smooth edges
_GROUND, _OURS, _STOCK, _WIRE = "#161b26", "#f2a33c", "#55627d", "#8894ad"


def thumbnail(flow: Workflow) -> Image.Image:
    """The title over a map of the graph. The template browser may crop the top and the bottom."""
    side = _SIDE * _ZOOM
    picture = Image.new("RGB", (side, side), _GROUND)
    draw = ImageDraw.Draw(picture)
    for text, size, colour, y in ((flow.title, 0.078, "white", 0.24), (flow.subtitle, 0.056, _OURS, 0.34)):
        draw.text((side / 2, side * y), text, colour, ImageFont.load_default(side * size), anchor="mm")

    boxes = Layout(flow).boxes
    across = side * 0.84 / max(each.right for each in boxes.values())
    down = side * 0.42 / max(each.bottom for each in boxes.values())

    def box(node: Node) -> tuple[float, float, float, float]:
        left, top, width, height = boxes[node]
        x, y = side * 0.1 + left * across, side * 0.42 + (top - TITLE) * down
        return x, y, x + width * across * 0.8, y + (height + TITLE) * down

    for node in flow.nodes:
        for _, source in node.links():
            start, end = box(source.node), box(node)
            if start[0] < end[0]:
                draw.line((start[2], (start[1] + start[3]) / 2, end[0], (end[1] + end[3]) / 2), _WIRE, _ZOOM)
    for node in flow.nodes:
        draw.rounded_rectangle(box(node), 4 * _ZOOM, _OURS if node.type.startswith("SanaSprint") else _STOCK)
    return picture.reduce(_ZOOM)


def icon() -> Image.Image:
    """Two chevrons, for two steps."""
    side = _SIDE * _ZOOM
    picture = Image.new("RGB", (side, side), _GROUND)
    chevron = ((0, 0.26), (0.15, 0.26), (0.35, 0.5), (0.15, 0.74), (0, 0.74), (0.2, 0.5))
    for left, colour in ((0.21, _WIRE), (0.46, _OURS)):
        ImageDraw.Draw(picture).polygon([((left + x) * side, y * side) for x, y in chevron], colour)
    return picture.reduce(_ZOOM).quantize(32)
