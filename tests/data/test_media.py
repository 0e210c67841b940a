import unicodedata

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.io import wavfile

from seqbench.data import DataOptions, assemble, log_mel, patches, read
from seqbench.errors import InputError


def generate_sine_wave(frequency, sample_rate):
    return 0.5 * np.sin(2 * np.pi * frequency * np.arange(sample_rate // 4) / sample_rate)


@pytest.mark.parametrize("frequency", [300, 1000, 3000])
def test_sine_wave_peaks_in_expected_mel_band(frequency):
    frames = log_mel(generate_sine_wave(frequency, 8000), 8000)
    expected_band = 41 * np.log10(1 + frequency / 700) / np.log10(1 + 4000 / 700) - 1
    assert frames.shape == (1 + (2000 - 200) // 80, 40)
    assert (frames.argmax(1) == round(expected_band)).all()


def test_audio_features_are_invariant_to_sample_rate_bit_depth_and_channels(tmp_path):
    wavfile.write(tmp_path / "a_1.wav", 8000, (generate_sine_wave(440, 8000) * 2**15).astype(np.int16))
    wavfile.write(tmp_path / "a_2.wav", 8000, (generate_sine_wave(440, 8000) * 128 + 128).round().astype(np.uint8))
    wavfile.write(tmp_path / "b_1.wav", 44100, np.stack([generate_sine_wave(440, 44100)] * 2, 1).astype(np.float32))
    data = read(tmp_path)
    assert [example.target for example in data.examples] == ["a", "a", "b"]
    for example in data.examples:
        np.testing.assert_allclose(
            example.source.max(1), log_mel(generate_sine_wave(440, 8000), 8000).max(1), atol=0.05
        )


def test_truncated_wav_file_raises(tmp_path):
    path = tmp_path / "a_1.wav"
    wavfile.write(path, 8000, np.ones(800, np.int16))
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(InputError, match=r"cannot read .*a_1\.wav"):
        read(tmp_path)


def test_patches_match_torch_unfold():
    image = np.random.default_rng(0).random((6, 9), np.float32)
    unfolded = torch.nn.functional.unfold(torch.from_numpy(image)[None, None], 3, stride=3)
    np.testing.assert_array_equal(patches(image, 3), unfolded[0].T)


def test_image_file_and_pixel_row_give_equal_patches(tmp_path):
    image = np.random.default_rng(0).integers(256, size=(8, 8), dtype=np.uint8)
    (tmp_path / "cat").mkdir()
    Image.fromarray(image).save(tmp_path / "cat" / "x.png")
    (tmp_path / "paths.csv").write_text("picture,label\ncat\\x.png,cat\n")
    (tmp_path / "pixels.csv").write_text(",".join([*map(str, image.flat), "cat"]))
    for data in (read(tmp_path / "paths.csv"), read(tmp_path / "pixels.csv", target=65)):
        np.testing.assert_array_equal(data.examples[0].source, patches(image, 2))


def save_image(path, pixels=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(
        np.frombuffer(path.name.encode().ljust(16), np.uint8).reshape(4, 4) if pixels is None else pixels
    ).save(path)


PICTURE = np.arange(0, 256, 17, dtype=np.uint8).reshape(4, 4)


@pytest.mark.parametrize(
    ("name", "pixels"),
    [
        ("black_ink.png", np.dstack([*[0 * PICTURE] * 3, 255 - PICTURE])),
        ("white_ink.png", np.dstack([*[0 * PICTURE + 255] * 3, PICTURE])),
        ("narrow_16.png", PICTURE.astype(np.uint16)),
        ("full_16.png", PICTURE.astype(np.uint16) * 257),
        ("unit_float.tif", PICTURE.astype(np.float32) / 255),
        ("signed_float.tif", PICTURE.astype(np.float32) - 100),
    ],
)
def test_transparent_and_deep_images_give_picture(name, pixels, tmp_path):
    save_image(tmp_path / name, pixels)
    np.testing.assert_array_equal(read(tmp_path, colour=False, patch=4).examples[0].source, [PICTURE.ravel()])


def test_linked_directories_and_decomposed_names_are_read(tmp_path):
    save_image(tmp_path / "data/cat" / unicodedata.normalize("NFD", "café.png"))
    save_image(tmp_path / "elsewhere/b.png")
    (tmp_path / "data/dog").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/cat/cycle").symlink_to(tmp_path / "data")
    assert [example.target for example in read(tmp_path / "data").examples] == ["cat", "dog"]
    (tmp_path / "list.csv").write_text("path,label\ndata/cat/café.png,cat\n", encoding="utf-8")
    assert len(read(tmp_path / "list.csv").examples) == 1


def test_split_subdirectories_are_kept(tmp_path):
    for split, count in {"train": 6, "test": 4}.items():
        for label in ("cat", "dog"):
            for index in range(count):
                save_image(tmp_path / split / label / f"{split}{label}{index}.png")
    dataset = assemble(tmp_path, None, None, DataOptions()).dataset
    assert [example.source.tolist() for example in dataset.test] == [
        example.source.tolist() for example in read(tmp_path / "test").examples
    ]
    assert len(dataset.train) + len(dataset.validation) == 12
