"""Finds the one picture in a TIFF file, which may hold thumbnails, pyramids, bands and stacks."""

import io
import math
import re

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from da_keras.data.decode import formats
from da_keras.data.decode.picture import MAX_BYTES, Picture, UnreadableImage, check_size

_COLOURS: dict[int, int] = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,
    PHOTOMETRIC.CIELAB: 3,
    PHOTOMETRIC.SEPARATED: 4,
}
_MAX_BANDS = 16
_GDAL_NODATA = 42113
# What marks a camera's raw file, whose only plain picture is a small preview: DNGVersion and CFAPattern.
_RAW_TAGS = (50706, 33422)


def _largest(file: tifffile.TiffFile) -> tifffile.TiffPageSeries:
    """Smaller pictures are thumbnails, labels or a pyramid's levels. Several of the largest size are a stack."""
    levels = [level for series in file.series for level in series.levels]
    if not levels:
        raise UnreadableImage("a TIFF file that is cut short or holds no picture")
    if any(tag in level.keyframe.tags for level in levels for tag in _RAW_TAGS):
        raise UnreadableImage("camera raw files are not read; save it as PNG or TIFF")
    levels = [level for level in levels if level.keyframe.photometric != PHOTOMETRIC.MASK] or levels
    areas = [level.keyframe.imagelength * level.keyframe.imagewidth for level in levels]
    series, alike = levels[areas.index(max(areas))], areas.count(max(areas))
    sizes = dict(zip(series.axes, series.shape, strict=True))
    planes = alike * math.prod(n for n, axis in zip(series.shape, series.axes, strict=True) if axis not in "YXCS")
    bands = sizes.get("C", 1) * sizes.get("S", 1)
    shape = " x ".join(map(str, (alike, *series.shape) if alike > 1 else series.shape))
    grey = _COLOURS.get(series.keyframe.photometric) == 1
    if planes > 1 or bands > (3 if grey else _MAX_BANDS) or 1 < sizes.get("S", 1) < bands:
        raise UnreadableImage(f"a stack of planes or bands of shape {shape}; save one plane with one or three bands")
    check_size(max(areas))
    if series.nbytes > MAX_BYTES:
        raise UnreadableImage(f"larger than {MAX_BYTES // 10**9} GB when unpacked")
    return series


def _white(file: tifffile.TiffFile, page: tifffile.TiffPage, samples: np.ndarray) -> int | None:
    """The declared depth, unless it merely repeats the size of the type, or the samples belie it."""
    if samples.dtype.kind not in "ub":
        return None
    bits = int(np.max(page.bitspersample))
    if bits <= 8 or bits != 8 * samples.itemsize:
        return 2**bits - 1 if isinstance(page.bitspersample, int) else 255  # tifffile widens RGB565 itself.
    significant = re.search(r'SignificantBits="(\d\d?)"', page.description) if file.is_ome else None
    white = 2 ** int(significant[1]) - 1 if significant else int(np.max(page.tags.valueof("MaxSampleValue", 0)))
    # Some programs write the image's own highest value there, which is no depth.
    return white if white & (white + 1) == 0 and max(255, samples.max()) <= white < 2**bits - 1 else None


def _is_alpha(file: tifffile.TiffFile, page: tifffile.TiffPage, band: np.ndarray) -> bool:
    if not page.extrasamples or page.extrasamples[0] == EXTRASAMPLE.UNSPECIFIED:
        return False
    if not (file.is_shaped or file.is_ome or file.is_geotiff or page.software.startswith("tifffile")):
        return True
    # These writers call any fourth band alpha. A real one has a clear area, and is mostly solid elsewhere.
    clear, solid = np.mean(band == 0), np.mean(band == band.max())
    return bool(clear > 0.01 and 2 * solid > 1 - clear)


def read(data: bytes) -> Picture:
    with tifffile.TiffFile(io.BytesIO(data)) as file:
        series = _largest(file)
        page = series.keyframe
        if page.photometric not in _COLOURS:
            raise UnreadableImage(f"TIFF's colour space {getattr(page.photometric, 'name', '')} is not read")
        # tifffile leaves these as they are stored, unless its JPEG decoder converts them.
        if page.photometric == PHOTOMETRIC.CIELAB or (page.photometric == PHOTOMETRIC.YCBCR and page.compression != 7):
            return formats.plain("Tiff", data)
        if any(start + count > len(data) for start, count in zip(page.dataoffsets, page.databytecounts, strict=False)):
            raise UnreadableImage("image file is truncated")
        stored = series.asarray(maxworkers=1)
        stored = np.moveaxis(stored, [series.axes.index("Y"), series.axes.index("X")], [0, 1])
        stored = stored.reshape(*stored.shape[:2], -1)
        if stored.dtype.kind not in "buif":
            raise UnreadableImage(f"its samples are {stored.dtype.name}")
        colours = _COLOURS[page.photometric]
        alpha = stored[..., colours] if stored.shape[2] > colours else None
        if alpha is not None and not _is_alpha(file, page, alpha):
            alpha = None
        samples = stored[..., :colours]
        if page.photometric == PHOTOMETRIC.PALETTE:
            table = np.asarray(page.colormap).T
            samples = (table >> 8 if table.max() > 255 else table).astype(np.uint8)[samples[..., 0].astype(np.intp)]
        elif colours == 1 and alpha is None and stored.shape[2] > 1:  # A microscope's channels: red, green and blue.
            samples = np.dstack([stored, np.full_like(samples, stored.min())])[..., :3]
        white = 255 if page.photometric == PHOTOMETRIC.PALETTE else _white(file, page, samples)
        kind = samples.dtype.name
        if not white and _GDAL_NODATA in page.tags:
            samples = np.where(samples == page.nodata, np.float32("nan"), samples)
        return Picture(
            samples,
            alpha,
            white,
            kind,
            page.iccprofile,
            orientation=int(page.tags.valueof("Orientation", 1)),
            inverted=page.photometric == PHOTOMETRIC.MINISWHITE,
            premultiplied=alpha is not None and page.extrasamples[0] == EXTRASAMPLE.ASSOCALPHA,
        )
