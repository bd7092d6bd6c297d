import shutil

import pytest

from da_keras import UserError
from da_keras.annotation import imports
from da_keras.annotation.log import TEACH, Log
from da_keras.data import reading
from da_keras.data.classes import Classes
from da_keras.data.places import Places
from tests.data.trees import make

CLASSES = Classes(("back_pack", "mug", "pen"))


@pytest.fixture
def read(tmp_path):
    """Gives the labels in a text by the images' names."""
    root = make(tmp_path / "target", "x/a.png", "y/a.png", "x/007.png", "=b.png")
    shutil.copy(root / "=b.png", root / "copy.png")
    make(tmp_path / "other", "x/1.png", "x/2.png", "x/3.png", "x/4.png", "x/a.png")
    images = reading.read_target(str(root), CLASSES, Places()).entries

    def read(text, **settings):
        (tmp_path / "labels.csv").write_text(text.replace("ROOT", str(tmp_path)))
        imports.take(log := Log(), tmp_path / "labels.csv", images, CLASSES, **settings)
        given = log.labels(TEACH)
        return {entry.name: given[entry.digest] for entry in images if entry.digest in given}

    return read


@pytest.mark.parametrize(
    "path", ["x/007.png", "ROOT/target/x/007.png", "target/x/007.png", "./X\\007.PNG", "7", "D:\\moved\\x\\007.png"]
)
def test_any_sure_spelling_of_a_path(read, path):
    assert read(f"path,label\n{path},Back Pack\n") == {"x/007.png": "back_pack"}


def test_labels_through_a_spreadsheet(read):
    text = "path,label;;note\nx/a.png,;MUG;\ny/a.png,;;hard\n'=b.png,;Unknown;\ngone.png,;;\nx/007.png,;?;\n"
    assert read(text) == {"x/a.png": "mug", "=b.png": "unknown", "copy.png": "unknown"}
    for empty in ("path,label\n", "path,label\nx/a.png,\n"):
        with pytest.raises(UserError, match="no labels yet"):
            read(empty)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("x/a.png,mug\ny/a.png,mgu", "line 3: 'mgu' is not a class. The nearest is 'mug'"),
        ("x/008.png,mug", "line 2: 'x/008.png' is not in the target. The nearest is 'x/007.png'"),
        ("ROOT/other/x/a.png,mug", "line 2: .* is not in the target"),
        ("z/=b.png,mug", "line 2: .* is not in the target"),
        ("a.png,mug", "line 2: 'a.png' fits several images"),
        ("=b.png,mug\n\ncopy.png,pen", "line 4: 'copy.png' is labelled 'pen', but line 2"),
    ],
)
def test_a_mistake_is_named_with_its_line(read, rows, message):
    with pytest.raises(UserError, match=message):
        read(f"path,label\n{rows}\n")


def test_a_new_class_must_not_look_like_a_slip(read):
    assert set(read("x/a.png,kettle\ny/a.png,Kettle\n", allow_new=True).values()) == {"kettle"}
    assert set(read("x/a.png,jug\ny/a.png,new:jug\n", allow_new=True).values()) == {"jug"}
    for slip, meant in (("jug", "mug"), ("bakcpack", "back_pack"), ("unkown", "unknown"), ("ketle", "kettle")):
        with pytest.raises(UserError, match=f"line 3: .* nearest is '{meant}'.* write new:{slip}"):
            read(f"x/a.png,kettle\ny/a.png,kettle\n7,{slip}\n", allow_new=True)
