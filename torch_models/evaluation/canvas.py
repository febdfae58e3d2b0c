"""Draw text, boxes and images. A label or a file's name is drawn as it is written: none of it is markup."""

from __future__ import annotations

import functools
import io
import re
from pathlib import Path

from noto_cjk_sans_jp_regular import FONT_PATH
from PIL import Image, ImageDraw, ImageFont, PngImagePlugin

from tf_runtime.errors import printable

Colour = tuple[int, int, int]
WHITE, PALE, GREY, BLACK = (255, 255, 255), (215, 215, 215), (95, 95, 95), (20, 20, 20)
BLUE, RED = (33, 102, 172), (178, 24, 43)
MARGIN, HEADING = 24, 84  # the second is the height of a title and its subtitle
_SOFTWARE = "torch2pb"
_NO_CHARACTER = "\uffff"  # which no font has


class Font:
    """It has Chinese, Japanese, Korean, Greek and Cyrillic. Other characters are drawn as their escapes."""

    def __init__(self, size: int) -> None:
        self.face = ImageFont.truetype(FONT_PATH, size, layout_engine=ImageFont.Layout.BASIC)
        self.line_height = round(1.35 * size)

    def width(self, text: str) -> int:
        return round(self.face.getlength(_legible(text)))

    def shortened(self, text: str, width: int) -> str:
        """Without its middle, if it is too wide: names are mostly told apart by their ends."""
        kept, short = min(len(text) // 2, width // 4), text
        while self.width(short) > width and kept > 0:
            short, kept = f"{text[:kept]}…{text[-kept:]}", kept - 1
        return short

    def wrapped(self, text: str, width: int) -> list[str]:
        """Lines end after a slash or a space where they can, and otherwise anywhere."""
        lines = [""]
        for word in re.split(r"(?<=[/\\ ])", text):
            for piece in [word] if self.width(word) <= width else word:
                if lines[-1] and self.width(lines[-1] + piece) > width:
                    lines.append("")
                lines[-1] += piece
        return lines


SMALL, NORMAL, LARGE = Font(13), Font(16), Font(22)


class Canvas:
    def __init__(self, width: int, height: int, title: str, subtitle: str) -> None:
        """`width` and `height` are of the area below the heading, which begins at (MARGIN, HEADING)."""
        width = max(width, min(NORMAL.width(subtitle), 1000), min(LARGE.width(title), 1000))
        self._image = Image.new("RGB", (width + 2 * MARGIN, HEADING + height + MARGIN), WHITE)
        self._draw = ImageDraw.Draw(self._image)
        self.text(MARGIN, 28, LARGE.shortened(title, width), LARGE)
        self.text(MARGIN, 56, NORMAL.shortened(subtitle, width), colour=GREY)

    def text(self, x: int, y: int, text: str, font: Font = NORMAL, colour: Colour = BLACK, align: str = "l") -> None:
        """`y` is the middle of the line, and `x` its left, middle or right, as `align` is l, m or r."""
        self._draw.text((x, y), _legible(text), colour, font.face, anchor=f"{align}m")

    def text_upwards(self, x: int, bottom: int, text: str, font: Font = NORMAL) -> None:
        """`x` is the middle of the line."""
        mask = Image.new("L", (font.width(text) + 1, font.line_height))
        ImageDraw.Draw(mask).text((0, mask.height // 2), _legible(text), 255, font.face, anchor="lm")
        self._image.paste(BLACK, (x - mask.height // 2, bottom - mask.width), mask.rotate(90, expand=True))

    def box(self, left: int, top: int, width: int, height: int, fill: Colour | None, edge: Colour = PALE) -> None:
        self._draw.rectangle((left, top, left + width, top + height), fill, edge)

    def image(self, left: int, top: int, side: int, image: Image.Image) -> None:
        """Fitted into a square. An enlarged image keeps its pixels, since they are what the model saw."""
        scale = side / max(image.size)
        width, height = (max(round(size * scale), 1) for size in image.size)
        resampling = Image.Resampling.NEAREST if scale >= 2 else Image.Resampling.LANCZOS
        top += (side - height) // 2
        self._image.paste(image.resize((width, height), resampling), (left, top))
        self.box(left - 1, top - 1, width + 1, height + 1, None)

    def png(self) -> bytes:
        file, details = io.BytesIO(), PngImagePlugin.PngInfo()
        details.add_text("Software", _SOFTWARE)
        self._image.save(file, "PNG", pnginfo=details, compress_level=3)
        return file.getvalue()


def is_our_picture(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return f"Software\0{_SOFTWARE}".encode() in file.read(200)


def tinted(colour: Colour, strength: float) -> Colour:
    """White at a `strength` of 0, and the `colour` itself at 1."""
    red, green, blue = (round(255 - strength * (255 - level)) for level in colour)
    return red, green, blue


def _legible(text: str) -> str:
    return "".join(map(_character_or_escape, printable(text)))


@functools.cache
def _character_or_escape(character: str) -> str:
    """A font draws one and the same box for all that it lacks."""
    if character.isascii() or bytes(SMALL.face.getmask(character)) != bytes(SMALL.face.getmask(_NO_CHARACTER)):
        return character
    return ascii(character)[1:-1]
