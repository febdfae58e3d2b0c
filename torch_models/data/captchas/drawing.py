"""Draw a captcha as the `captcha` package does (Hsiaoming Yang, BSD), with its font and settings, but from a seed.

The package takes its randomness from `secrets`, which cannot be seeded.
"""

from __future__ import annotations

import random

from captcha.image import ImageCaptcha
from PIL import Image, ImageDraw, ImageFilter

_SIDE = 28
_NOISE_DOTS = 30
_Colour = tuple[int, ...]


class Artist:
    def __init__(self, source: random.Random) -> None:
        self._random = source
        self._style = ImageCaptcha(_SIDE, _SIDE, font_sizes=(24,))

    def draw(self, character: str) -> Image.Image:
        paper = self._colour(238, 255)
        opacity = self._random.randint(220, 255)
        ink = (*self._colour(10, 200), opacity)
        image = self._written(character, ink, paper)
        self._add_noise(ImageDraw.Draw(image), ink)
        return image.filter(ImageFilter.SMOOTH)

    def _colour(self, least: int, most: int) -> _Colour:
        return tuple(self._random.randint(least, most) for _ in range(3))

    def _between(self, least: float, most: float) -> float:
        return least + self._random.getrandbits(32) / 2**32 * (most - least)

    def _written(self, character: str, ink: _Colour, paper: _Colour) -> Image.Image:
        has_space = self._between(0, 1) > self._style.word_space_probability
        glyphs = [self._glyph(each, ink) for each in " " * has_space + character]
        text_width = sum(glyph.width for glyph in glyphs)
        image = Image.new("RGB", (max(text_width, _SIDE), _SIDE), paper)
        left = int(text_width * 0.1)
        for glyph in glyphs:
            mask = glyph.convert("L").point(self._style.lookup_table)
            image.paste(glyph, (left, int((_SIDE - glyph.height) / 2)), mask)
            overlap = self._random.randint(0, int(self._style.word_offset_dx * text_width))
            left += glyph.width - overlap
        return image.resize((_SIDE, _SIDE))

    def _glyph(self, character: str, ink: _Colour) -> Image.Image:
        font = self._random.choice(self._style.truefonts)
        right, bottom = font.getbbox(character)[2:]
        width, height = int(right) + 1, int(bottom) + 1
        left = self._random.randint(*self._style.character_offset_dx)
        top = self._random.randint(*self._style.character_offset_dy)
        glyph = Image.new("RGBA", (width + left, height + top))
        ImageDraw.Draw(glyph).text((left, top), character, ink, font)
        angle = self._between(*self._style.character_rotate)
        glyph = glyph.crop(glyph.getbbox()).rotate(angle, Image.Resampling.BILINEAR, expand=True)
        return self._warped(glyph, width, height)

    def _warped(self, glyph: Image.Image, width: int, height: int) -> Image.Image:
        """Each corner moves by up to a share of the glyph's size."""
        least_x, most_x = self._style.character_warp_dx
        least_y, most_y = self._style.character_warp_dy
        reach_x = least_x + width * self._between(0, most_x - least_x)
        reach_y = least_y + height * self._between(0, most_y - least_y)
        x1, y1, x2, y2 = (int(self._between(-reach, reach)) for reach in [reach_x, reach_y] * 2)
        right, bottom = width + abs(x1) + abs(x2), height + abs(y1) + abs(y2)
        corners = (x1, y1, -x1, bottom - y2, right + x2, bottom + y2, right - x2, -y1)
        return glyph.resize((right, bottom)).transform((width, height), Image.Transform.QUAD, corners)

    def _add_noise(self, pen: ImageDraw.ImageDraw, ink: _Colour) -> None:
        randint, margin = self._random.randint, _SIDE // 5
        for _ in range(_NOISE_DOTS):
            x, y = randint(0, _SIDE), randint(0, _SIDE)
            pen.line([x, y, x - 1, y - 1], ink, width=3)
        left, right = randint(0, margin), randint(margin, _SIDE)
        top = randint(margin, _SIDE - margin)
        bottom = randint(top, _SIDE - margin)
        end, start = randint(160, 200), randint(0, 20)
        pen.arc([left, top, right, bottom], start, end, ink)
