"""Data as NumPy and Pillow save it, seen through a float model that changes nothing."""

import numpy as np
import onnx
import pytest
from PIL import Image, ImageOps

RANDOM = np.random.default_rng(0)
PIXELS = RANDOM.integers(0, 256, (3, 6, 8, 3), dtype=np.uint8)  # NHWC
CLEAN = PIXELS.transpose(0, 3, 1, 2).astype(np.float32)


@pytest.fixture
def seen(thimble):
    def through(path, shape, *flags, refused=False):
        ports = [onnx.helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, shape) for n in "xy"]
        node = onnx.helper.make_node("Neg", ["x"], ["y"])
        graph = onnx.helper.make_graph([node], "negate", ports[:1], ports[1:])
        opsets = [onnx.helper.make_opsetid("", 17)]
        onnx.save(onnx.helper.make_model(graph, opset_imports=opsets), model := thimble.path())
        if refused:
            return thimble.refusal(
                "evaluate", model, "--input", path, "-o", thimble.path(), "--float", *flags
            )
        return -thimble.evaluate(model, path, "--float", *flags)[0][:, 0]

    return through


def save_images(folder, images, suffix=".png"):
    for index, image in enumerate(images):
        path = folder / f"classe é{index}" / f"image{suffix}"
        path.parent.mkdir(parents=True)
        image.save(path, quality=95)
        (path.parent / f"._image{suffix}").write_text("resource fork")
    (folder / "labels.txt").write_text("not an image")
    return folder


@pytest.mark.parametrize("dtype", ["<f8", ">f4", ">f8", "<f2", "u1", ">i2", "<u4", "<i8"])
@pytest.mark.parametrize("order", "CF")
def test_types_and_orders(seen, tmp_path, dtype, order):
    np.save(tmp_path / "data.npy", CLEAN.astype(dtype, order=order))
    np.testing.assert_array_equal(seen(tmp_path / "data.npy", (1, 3, 6, 8)), CLEAN)


def test_every_finite_float16(seen, tmp_path):
    values = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    values = values[np.isfinite(values)][None]
    np.save(tmp_path / "data.npy", values)
    np.testing.assert_array_equal(seen(tmp_path / "data.npy", values.shape), values)


def test_containers(seen, tmp_path):
    np.savez_compressed(tmp_path / "packed.npz", labels=np.arange(3), x=CLEAN[:, None])
    with open(tmp_path / "version 3", "wb") as file:
        np.lib.format.write_array(file, CLEAN, version=(3, 0))
    np.savetxt(tmp_path / "rows.csv", CLEAN.reshape(3, -1), delimiter=",", header="pixels")
    np.savetxt(tmp_path / "rows.txt", CLEAN.reshape(3, -1))
    for name in ("packed.npz", "version 3", "rows.csv", "rows.txt"):
        np.testing.assert_array_equal(seen(tmp_path / name, (1, 3, 6, 8)), CLEAN)


@pytest.mark.parametrize(
    ("array", "cause"),
    [
        (PIXELS, "channels-last"),
        (np.array([CLEAN[0], CLEAN[1, :2], None], dtype=object), "pickled"),
        (CLEAN.astype(np.complex64), "complex"),
        (np.zeros(3, dtype=[("a", "f4")]), "records"),
    ],
)
def test_arrays_that_are_refused(seen, tmp_path, array, cause):
    np.save(tmp_path / "data.npy", array)
    assert cause in seen(tmp_path / "data.npy", (1, 3, 6, 8), refused=True)


def test_png_in_either_layout(seen, tmp_path):
    folder = save_images(tmp_path / "images", map(Image.fromarray, PIXELS), ".PNG")
    mean, std = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])
    flags = ["--mean", "0.485,0.456,0.406", "--std", "0.229, 0.224, 0.225"]
    expected = (PIXELS / np.float32(255) - mean) / std
    np.testing.assert_array_equal(seen(folder, (1, 6, 8, 3), *flags), expected)
    np.testing.assert_array_equal(seen(folder, (1, 3, 6, 8), *flags), np.moveaxis(expected, 3, 1))


@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "1"])
def test_colour_modes(seen, tmp_path, mode):
    images = [Image.fromarray(pixels).convert(mode) for pixels in PIXELS]
    folder = save_images(tmp_path / "images", images)
    for wanted, shape in [("RGB", (1, 6, 8, 3)), ("L", (1, 6, 8))]:
        expected = np.stack([image.convert(wanted) for image in images])
        np.testing.assert_allclose(255 * seen(folder, shape), expected, atol=1e-4)


def test_jpeg_and_resizing(seen, tmp_path):
    photos = [Image.fromarray(p).resize((96, 48), Image.Resampling.BICUBIC) for p in PIXELS]
    folder = save_images(tmp_path / "images", photos, ".jpg")
    decoded = [Image.open(path) for path in sorted(folder.glob("*/image.jpg"))]
    # The JPEG standard lets decoders round differently.
    assert np.abs(255 * seen(folder, (1, 48, 96, 3)) - np.stack(decoded)).mean() < 0.5

    assert "96x48 and the model takes 16x16" in seen(folder, (1, 16, 16, 3), refused=True)
    expected = np.stack([ImageOps.fit(i, (16, 16), Image.Resampling.BILINEAR) for i in decoded])
    assert np.abs(255 * seen(folder, (1, 16, 16, 3), "--resize") - expected).mean() < 1


def test_images_that_are_refused(seen, tmp_path):
    folder = save_images(tmp_path / "images", map(Image.fromarray, PIXELS))
    assert "not one image" in seen(folder, (1, 5, 6, 8), refused=True)
    assert "--mean has 2 values" in seen(folder, (1, 3, 6, 8), "--mean", "1,2", refused=True)
    assert "--std cannot be 0" in seen(folder, (1, 3, 6, 8), "--std", "0", refused=True)
    damaged = folder / "classe é1/image.png"
    damaged.write_bytes(damaged.read_bytes()[:60])
    assert str(damaged) in seen(folder, (1, 3, 6, 8), refused=True)
    (tmp_path / "empty").mkdir()
    assert "holds no .png" in seen(tmp_path / "empty", (1, 3, 6, 8), refused=True)
