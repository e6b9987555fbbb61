"""dataset=folder."""

import numpy as np
import pytest
from PIL import Image
from support import run

from fpzoo_bench.data.classes import ClassNames
from fpzoo_bench.data.folder import load_folder
from fpzoo_bench.data.images import open_image, to_rgb
from fpzoo_bench.errors import UserError

OWN = "dataset=folder dataset.path=pics model=custom model.factory=support.cnn max_queries=5"


@pytest.fixture
def root(tmp_path):
    return tmp_path / "pics"


def put(root, *names, size=(12, 12)):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, (200, 100, 50)).save(root / name, "PNG")


def labels(root, classes=None):
    source = load_folder(root, "auto", classes or ClassNames())
    return dict(zip(source.ids, source.labels, strict=True))


@pytest.mark.parametrize(
    ("folders", "classes", "expected"),
    [
        (["100", "20", "3"], None, [100, 20, 3]),
        (["n01443537", "n15075141"], None, [1, 999]),
        (["Goldfish", "toilet_tissue"], ClassNames(known="imagenet"), [1, 999]),
        (["cat", "Éléphant"], ClassNames(["éléphant", "dog", "cat"]), [2, 0]),
    ],
)
def test_labels_come_from_names_and_never_from_rank(root, folders, classes, expected):
    put(root, *(f"{folder}/a.png" for folder in folders))
    assert list(labels(root, classes).values()) == expected


def test_unknown_and_ambiguous_names_are_refused(root):
    put(root, "crane/a.png")
    with pytest.raises(UserError, match=r"model\.class_names"):
        labels(root)
    with pytest.raises(UserError, match="names the classes"):
        labels(root, ClassNames(["crane", "Crane"]))


@pytest.mark.parametrize(
    "text",
    [
        "file,label\na.png,1\nsub/ü.png,2\n",
        '\ufeffFile Name;Label;Note\r\n"a.png";1,0;x\r\n;;\r\nsub\\ü.png; 2 ;"y;z"\r\n',
        "My labels\n\nclass\timage\n1\ta\n2\tC:/pics/sub/u\u0308.PNG\n",
        "a.png,1.0\nü.png,2",
    ],
)
def test_a_table_as_people_save_it(root, text):
    put(root, "a.png", "sub/ü.png")
    (root / "labels.csv").write_bytes(text.encode())
    assert labels(root) == {"a.png": 1, "sub/ü.png": 2}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (b"file,label\na.png,1\na.png,2\n", "two different labels"),
        (b"file,label\na.png,\n", "line 2"),
        (b"file,label\nb.png,1\n", "none of the images"),
        (b"file,label\na.png,caf\xe9\n", "UTF-8"),
    ],
)
def test_a_bad_table_names_its_cause(root, text, cause):
    put(root, "a.png")
    (root / "labels.csv").write_bytes(text)
    with pytest.raises(UserError, match=cause):
        labels(root)


@pytest.mark.parametrize(
    ("image", "kind", "colour"),
    [
        (Image.new("L", (4, 4), 90), "PNG", (90, 90, 90)),
        (Image.new("CMYK", (4, 4), (255, 0, 0, 0)), "JPEG", (0, 255, 255)),
        (Image.new("RGB", (4, 4), (51, 102, 0)).convert("P"), "GIF", (51, 102, 0)),
        (Image.new("RGBA", (4, 4), (0, 0, 0, 0)), "PNG", (255, 255, 255)),
        (Image.fromarray(np.full((4, 4), 257 * 70, np.uint16)), "PNG", (70, 70, 70)),
    ],
)
def test_every_mode_loads_under_any_name(tmp_path, image, kind, colour):
    image.save(tmp_path / "x.bmp", kind)
    assert to_rgb(open_image(tmp_path / "x.bmp")).getpixel((1, 1)) == pytest.approx(colour, abs=2)


def test_exif_rotation(tmp_path):
    exif = Image.Exif()
    exif[274] = 6
    Image.new("RGB", (8, 4)).save(tmp_path / "x.jpg", exif=exif)
    assert to_rgb(open_image(tmp_path / "x.jpg")).size == (4, 8)


def test_bad_images_get_rows_and_strays_get_none(root):
    put(root, "=1+1.png", "写真", ".hidden.png")
    (root / "notes.txt").write_text("hello")
    (root / "torn.png").write_bytes((root / "写真").read_bytes()[:50])
    Image.new("1", (8000, 8000)).save(root / "vast.png")
    rows = run(OWN)[0].set_index("image_id")
    assert dict(rows["status"] == "error") == {
        "=1+1.png": False,
        "torn.png": True,
        "vast.png": True,
        "写真": False,
    }
    assert "limit of 50,000,000" in rows["error"]["vast.png"]
    assert rows["label"]["写真"] == rows["clean_pred"]["写真"]
    assert "\n'=1+1.png," in (root.parent / "out/results.csv").read_text()


def test_mixed_sizes_need_an_input_size(root):
    put(root, "a.png")
    put(root, "b.png", size=(20, 16))
    with pytest.raises(UserError, match=r"model\.input_size"):
        run(OWN)
    assert run(f"{OWN} model.input_size=14")[1]["image_shape"] == [3, 14, 14]
