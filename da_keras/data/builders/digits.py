"""The demo's two domains, which need no download."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from PIL import Image, ImageDraw, ImageFont, ImageOps

_SIDE = 32
_BORDER = 3
_PRINTED_PER_DIGIT = 200
_FONTS = (
    "DejaVuSans",
    "DejaVuSans-Bold",
    "DejaVuSans-Oblique",
    "DejaVuSansMono",
    "DejaVuSansMono-Bold",
    "DejaVuSerif",
    "DejaVuSerif-Bold",
    "DejaVuSerif-Italic",
    "STIXGeneral",
    "STIXGeneralBol",
    "cmr10",
    "cmss10",
    "cmtt10",
)

Examples = Iterator[tuple[int, dict[str, Any]]]


def _framed(ink: Image.Image) -> np.ndarray:
    inner = _SIDE - 2 * _BORDER
    return np.asarray(ImageOps.expand(ink.resize((inner, inner), Image.Resampling.BILINEAR), _BORDER))[..., None]


class _Digits(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    VERSION = tfds.core.Version("1.0.0")

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "image": tfds.features.Image(shape=(_SIDE, _SIDE, 1)),
            "label": tfds.features.ClassLabel(num_classes=10),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "label"),
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Examples]:
        return {"train": self._generate_examples()}


class PrintedDigits(_Digits):
    """2,000 digits drawn with matplotlib's fonts, slightly turned and shifted."""

    def _generate_examples(self) -> Examples:
        import matplotlib

        fonts = [
            ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf", f"{name}.ttf"), 48) for name in _FONTS
        ]
        rng = np.random.default_rng(0)
        for i in range(10 * _PRINTED_PER_DIGIT):
            page = Image.new("L", (96, 96))
            font, stroke = fonts[rng.integers(len(fonts))], int(rng.integers(2))
            ImageDraw.Draw(page).text((48, 48), str(i % 10), 255, font, "mm", stroke_width=stroke)
            page = page.rotate(rng.uniform(-12, 12), Image.Resampling.BILINEAR)
            left, top, right, bottom = page.getbbox() or (0, 0, 96, 96)
            x, y = (left + right) / 2 + rng.uniform(-2, 2), (top + bottom) / 2 + rng.uniform(-2, 2)
            half = (bottom - top) / 2 * rng.uniform(1.0, 1.15)
            yield i, {"image": _framed(page.crop((x - half, y - half, x + half, y + half))), "label": i % 10}


class HandwrittenDigits(_Digits):
    """scikit-learn's 1,797 handwritten digits (Alpaydin and Kaynak, UCI, CC BY 4.0), enlarged from 8 x 8."""

    def _generate_examples(self) -> Examples:
        from sklearn.datasets import load_digits

        digits = load_digits()
        for i, (image, label) in enumerate(zip(digits.images, digits.target, strict=True)):
            yield (
                i,
                {"image": _framed(Image.fromarray(np.rint(image * 255 / 16).astype(np.uint8))), "label": int(label)},
            )
