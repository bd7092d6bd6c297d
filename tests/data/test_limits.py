"""What is no class, and input past a limit."""

import os

import pytest

from da_keras import UserError
from da_keras.data import reading
from da_keras.data.classes import read_class_names
from da_keras.data.places import Places
from tests.data.trees import labels, make, source


@pytest.mark.parametrize(
    "name", ["no_label", "_unlabeled", "Unlabeled", "not-labelled", "Unlabelled Images", "__NoLabel__"]
)
def test_images_without_a_label_are_no_class(tmp_path, name, caplog):
    root = make(tmp_path / "set", "cat/1.png", "dog/2.png", f"{name}/3.png", f"{name}/cam/4.png")
    found, classes = source(root)
    assert classes.names == ("cat", "dog") and len(found.entries) == 2 and not found.skipped
    assert f"2 source images are left out, since they have no class yet: {name}" in caplog.text
    assert labels(reading.read_target(str(root), classes, Places()))[f"{name}/3.png"] is None
    (root / "list.csv").write_text(f"path,label\ncat/1.png,cat\ndog/2.png,dog\n{name}/3.png,{name}\n")
    assert source(root / "list.csv")[1] == classes
    assert labels(reading.read_target(str(root / "list.csv"), classes, Places()))[f"{name}/3.png"] is None


def test_no_label_is_a_class_of_bottles(tmp_path):
    bottles = make(tmp_path / "a", "label_ok/1.png", "no_label/2.png", "torn label/3.png", "unlabeled/4.png")
    classes = source(bottles)[1]
    assert classes.names == ("label_ok", "no_label", "torn label")
    assert labels(reading.read_target(str(bottles), classes, Places()))["no_label/2.png"] == "no_label"
    assert source(make(tmp_path / "b", "label_0/1.png", "label1/2.png", "no_label/3.png"))[1].names == (
        "label1",
        "label_0",
    )
    others = make(tmp_path / "c", "good/1.png", "dented/2.png", "no_label/3.png")
    assert len(source(others, top_folders_are_classes=True)[1].names) == 3


@pytest.mark.parametrize("mark", ["\n", "\r", "\x0b", "\x1c", "\x85", "\u2028", "\x1b"])
def test_a_class_name_is_one_line(tmp_path, mark):
    root = make(tmp_path, "cat/1.png", f"big{mark}dog/2.png")
    for read in (lambda: source(root), lambda: read_class_names(["cat", f"big{mark}dog"])):
        with pytest.raises(UserError, match=r"'big\\\w+dog' holds a line break or a control character"):
            read()


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("x" * 5_000_000 + ",2.png", "line 3 is too long"),
        ("dog," + "x " * 2_500_000, "line 3 is too long"),
        ('"' + "dog\n" * 1_250_000 + '",2.png', "line 3: a quote is opened and not closed, or its cell is too long"),
        ("x " * 20_000 + ",2.png", "has more than 500 characters"),
    ],
    ids=["label", "path", "many lines", "class"],
)
def test_a_huge_cell_is_refused(tmp_path, row, message):
    (make(tmp_path, "1.png", "2.png") / "list.csv").write_text(f"label,path\ncat,1.png\n{row}\n")
    with pytest.raises(UserError, match=message) as error:
        source(tmp_path / "list.csv")
    assert len(str(error.value)) < 500


def test_folders_without_end_are_refused(tmp_path):
    deep = make(tmp_path / "deep", "a/1.png", "b/" * 64 + "2.png")
    assert len(source(deep)[0].entries) == 2
    os.makedirs(deep / ("b/" * 300))
    with pytest.raises(UserError, match=r"more than 64 levels deep, under \S+/deep/b\."):
        source(deep)
    for level in range(30):  # Two links to the next level, so a billion paths.
        (tmp_path / str(level)).mkdir()
        for name in "ab":
            (tmp_path / str(level) / name).symlink_to(tmp_path / str(level + 1))
    with pytest.raises(UserError, match="in more than 100 ways"):
        source(tmp_path / "0")
