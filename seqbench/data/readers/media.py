"""Feature extraction for audio (log-mel spectrograms) and images (patches)."""

import warnings
from functools import cache
from pathlib import Path

import numpy as np
lazy from PIL import Image, ImageOps
lazy from scipy.io import wavfile
lazy from scipy.signal import resample_poly

from seqbench.data.readers.context import ReadContext

_MEL_BAND_COUNT = 40


def log_mel(samples: np.ndarray, rate: int) -> np.ndarray:
    """Return a log-mel spectrogram [frames, 40], with 25 ms Hann windows and a hop of 10 ms.

    Args:
        samples: A mono waveform. It is zero-padded if it is shorter than one window.
        rate: The sample rate in Hz.
    """
    window_size, hop_size = round(0.025 * rate), round(0.010 * rate)
    samples = np.pad(samples, (0, max(0, window_size - len(samples))))
    frames = np.lib.stride_tricks.sliding_window_view(samples, window_size)[::hop_size] * np.hanning(window_size)
    fft_size = 1 << (window_size - 1).bit_length()
    power = np.abs(np.fft.rfft(frames, fft_size)) ** 2
    return np.log(power @ _create_mel_filterbank(rate, fft_size) + 1e-8).astype(np.float32)


@cache
def _create_mel_filterbank(sample_rate: int, fft_size: int) -> np.ndarray:
    """Return [frequencies, bands] triangular filters, evenly spaced on the HTK mel scale."""
    band_edges = 700 * np.expm1(np.linspace(0, np.log1p(sample_rate / 2 / 700), _MEL_BAND_COUNT + 2))
    frequencies = np.fft.rfftfreq(fft_size, 1 / sample_rate)
    filters = [np.interp(frequencies, band_edges[band : band + 3], [0, 1, 0]) for band in range(_MEL_BAND_COUNT)]
    return np.stack(filters, axis=1)


def patches(image: np.ndarray, side: int) -> np.ndarray:
    """Return an image's flattened square patches [patches, side * side * C], in row-major order.

    Args:
        image: [H, W] or [H, W, C]. The bottom and right edges are zero-padded to a multiple of `side`.
        side: The side length of a patch, in pixels.
    """
    image = np.atleast_3d(image)
    image = np.pad(image, ((0, -image.shape[0] % side), (0, -image.shape[1] % side), (0, 0)))
    height, width, channel_count = image.shape
    grid = image.reshape(height // side, side, width // side, side, channel_count).swapaxes(1, 2)
    return grid.reshape(-1, side * side * channel_count).astype(np.float32)


def extract_patches(image: np.ndarray, context: ReadContext) -> np.ndarray:
    """Apply `patches` with the `patch` option, which defaults to a quarter of the image's height."""
    return patches(image, context.resolve_option("patch", max(1, len(image) // 4)))


def read_audio(path: Path, context: ReadContext) -> np.ndarray:
    """Return the log-mel spectrogram of a WAV file, downmixed to mono and resampled to the `sample_rate` option."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", category=wavfile.WavFileWarning)  # such as for a truncated file
        warnings.filterwarnings("ignore", "Chunk .* not understood")  # metadata chunks
        file_rate, raw_samples = wavfile.read(path)
    samples = raw_samples.astype(float)
    if raw_samples.dtype.kind in "iu":  # integer PCM, scaled to [-1, 1)
        full_scale = 2.0 ** (8 * raw_samples.dtype.itemsize - 1)
        samples = samples / full_scale - (1 if raw_samples.dtype.kind == "u" else 0)
    if samples.ndim > 1:
        samples = samples.mean(axis=1)
    sample_rate = context.resolve_option("sample_rate", min(file_rate, 16_000))
    if file_rate != sample_rate:
        samples = resample_poly(samples, sample_rate, file_rate)
    return log_mel(samples, sample_rate)


def read_image(path: Path, context: ReadContext) -> np.ndarray:
    """Return the patches of an image file, converted and resized by the `colour` and `image_size` options."""
    with Image.open(path) as image_file:
        image = ImageOps.exif_transpose(image_file)
        if image.mode.startswith(("I", "F")):  # `convert` would clip these values instead of scaling them
            image = _scale_to_8_bits(image)
        is_rgb = context.resolve_option("colour", Image.getmodebase(image.mode) != "L")
        if image.has_transparency_data:
            image = _fill_background(image)
        side = context.resolve_option("image_size", min(32, max(image.size)))
        return extract_patches(np.asarray(image.convert("RGB" if is_rgb else "L").resize((side, side))), context)


def _scale_to_8_bits(image: Image.Image) -> Image.Image:
    """Scale by the smallest conventional range that holds the values: 0-1 for floats, 8 bits or 16 bits."""
    values = np.nan_to_num(np.asarray(image, dtype=float))
    low, high = values.min(), values.max()
    if image.mode == "F" and low >= 0 and high <= 1:
        values *= 255
    elif low < 0 or high > 65_535:
        values = (values - low) * 255 / (high - low or 1)
    elif high > 255:
        values //= 256
    return Image.fromarray(values.round().astype(np.uint8))


def _fill_background(image: Image.Image) -> Image.Image:
    """Composite `image` over white, or over black if what is visible is light."""
    image = image.convert("RGBA")
    brightness, alpha = np.asarray(image.convert("LA"), dtype=float).reshape(-1, 2).T
    is_light = brightness @ alpha > 192 * alpha.sum()
    return Image.alpha_composite(Image.new("RGBA", image.size, "black" if is_light else "white"), image)
