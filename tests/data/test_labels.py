import shutil

import pytest

from da_keras import UserError
from da_keras.annotation.imports import read_labels
from da_keras.data import reading
from da_keras.data.classes import Classes, read_class_names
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
        given = read_labels(tmp_path / "labels.csv", images, CLASSES, **settings)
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
    assert read("path,label\n") == read("path,label\nx/a.png,\n") == {}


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


def test_class_names_from_a_flag_or_a_file(tmp_path):
    (tmp_path / "names.txt").write_bytes("\ufeffpen\r\n\r\n mug, tall \r\n".encode())
    (tmp_path / "names.csv").write_text('class;\npen;\n"mug, tall";\n')
    for spec in ('pen, "mug, tall",', ["pen", "mug, tall"], tmp_path / "names.txt", str(tmp_path / "names.csv")):
        assert read_class_names(spec).names == ("mug, tall", "pen")
    for spec, message in (
        ("mug", "two names"),
        ("a,b,a", "twice"),
        ("Mug,mug", "only in case"),
        ("a.txt", "not exist"),
    ):
        with pytest.raises(UserError, match=message):
            read_class_names(spec)


def test_the_union_of_several_sources():
    first = Classes(("08", "a", "back_pack"), {"0": "a", "1": "back_pack"})
    second = Classes(("8", "A", "Back Pack", "a"), {"0": "A", "1": "Back Pack"})
    classes, renamings = Classes.union([first, second, Classes(("mug",))])
    assert classes == Classes(("08", "A", "a", "back_pack", "mug"), {"1": "back_pack"})
    assert renamings[1:] == [{"8": "08", "A": "A", "Back Pack": "back_pack", "a": "a"}, {"mug": "mug"}]
    with pytest.raises(UserError, match="one class only"):
        Classes.union([Classes(("mug",)), Classes(("Mug",))])
