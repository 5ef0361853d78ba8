"""Drawing in an env's own coordinates, with y upwards."""

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

Point: TypeAlias = tuple[float, float]

INK, PALE, BLUE, GREEN, RED = "#30343b", "#dde3ea", "#3b7dd8", "#3a9d5d", "#d9482b"
PIXELS = 400
# Pillow draws hard edges, so draw large and shrink.
OVERSAMPLING = 2


class Canvas:
    """A square picture. Radii are fractions of its side."""

    def __init__(self, left: float, right: float, bottom: float, top: float) -> None:
        # Every built-in env imports this file for its colours, and few are ever drawn.
        from PIL import Image, ImageDraw

        self._side = PIXELS * OVERSAMPLING
        self._corner, self._extent = (left, top), (right - left, bottom - top)
        self._image = Image.new("RGB", (self._side, self._side), "white")
        self._pen = ImageDraw.Draw(self._image)

    def disc(self, centre: Point, radius: float, colour: str) -> None:
        self._pen.circle(self._pixel(centre), radius * self._side, fill=colour)

    def line(self, points: Iterable[Point], radius: float, colour: str) -> None:
        """Everything within `radius` of the path through `points`."""
        path = list(points)
        self._pen.line([self._pixel(each) for each in path], colour, round(2 * radius * self._side))
        for point in path:
            self.disc(point, radius, colour)

    def polygon(self, points: Iterable[Point], colour: str) -> None:
        self._pen.polygon([self._pixel(each) for each in points], fill=colour)

    def text(self, centre: Point, text: str) -> None:
        self._pen.text(self._pixel(centre), text, INK, anchor="mm", font_size=self._side / 28)

    def pixels(self) -> NDArray[np.uint8]:
        return np.array(self._image.reduce(OVERSAMPLING))

    def _pixel(self, point: Point) -> Point:
        (left, top), (width, height) = self._corner, self._extent
        return (point[0] - left) / width * self._side, (point[1] - top) / height * self._side
