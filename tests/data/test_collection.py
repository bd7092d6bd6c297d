import os
import shutil

import pytest

from da_keras import UserError
from da_keras.data import reading, summary
from da_keras.data.classes import Classes
from da_keras.data.places import Places
from tests import helpers, pictures


def make(root, *names):
    for i, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(pictures.save(pictures.RGB + i, "PNG"))
    return root


def labels(found):
    return {entry.name: entry.label for entry in found.entries}


def source(root, **settings):
    return reading.read_source(str(root), Places(), **settings)


def test_ignores_what_systems_and_people_leave_around(tmp_path):
    junk = [".git/a.png", "cat/.b.png", "__MACOSX/cat/._a.png", "dog/Thumbs.db", "cat/.ipynb_checkpoints/a.png"]
    kept = {"cat/a [1], b.PNG": "cat", "cat/2024/no ending": "cat", "犬/x.jpg": "犬", "dog/c.dat": "dog"}
    make(tmp_path / "images", *junk, *kept)
    (tmp_path / "notes").mkdir()
    for note in ("notes/todo.txt", "README", "images/cat/notes.txt"):
        (tmp_path / note).write_text("BMW parts")
    os.mkfifo(tmp_path / "images/cat/pipe.jpg")
    found, classes = source(tmp_path)
    assert classes.names == ("cat", "dog", "犬")
    assert labels(found) == {f"images/{name}": label for name, label in kept.items()}
    assert not found.skipped


def test_follows_links_but_not_loops(tmp_path):
    root = make(tmp_path / "source", "cat/a.png")
    (root / "dog").symlink_to(make(tmp_path / "elsewhere", "b.png"))
    (root / "cat/root").symlink_to(root)
    (root / "cat/above").symlink_to(tmp_path)
    (root / "cat/self").symlink_to(root / "cat/self")
    (root / "cat/gone.png").symlink_to(tmp_path / "nothing")
    found, _ = source(root)
    assert labels(found) == {"cat/a.png": "cat", "dog/b.png": "dog"}
    assert [entry.name for entry, _ in found.skipped] == ["cat/gone.png"]


def test_a_folder_of_domains_needs_a_choice(tmp_path):
    make(tmp_path, *(f"{d}/images/{c}/x.png" for d in ("amazon", "webcam") for c in ("bike", "mug")))
    with pytest.raises(UserError, match=r"--source=.*amazon.*--top_folders_are_classes"):
        source(tmp_path)
    assert source(tmp_path, top_folders_are_classes=True)[1].names == ("amazon", "webcam")
    assert source(tmp_path / "amazon")[1].names == ("bike", "mug")


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ([], "holds no images"),
        (["cat/a.png", "cat/b.png"], r"one class only \(cat\)"),
        (["a.png", "b.png"], "no labels"),
        (["Back Pack/a.png", "back_pack/b.png"], "differ only in case or separators"),
    ],
)
def test_names_the_cause_of_an_unusable_source(tmp_path, names, message):
    with pytest.raises(UserError, match=message):
        source(make(tmp_path, *names))


def test_target_folders_are_matched_by_name(tmp_path, caplog):
    expected = {"cam1/Back-Pack/a.png": "back_pack", "MUG/2024/b.png": "mug", "2024/05/c.png": None, "d.png": None}
    found = reading.read_target(str(make(tmp_path, *expected)), Classes(("back_pack", "bike", "mug")), Places())
    assert labels(found) == expected
    assert "2024/05" in caplog.text
    assert {entry.label for entry in found.unlabelled} == {None}


def test_too_many_unreadable_images_stop_the_run(tmp_path, caplog):
    helpers.draw_domain(tmp_path, 0, ("a", "b"), 10)
    (tmp_path / "a/empty.jpg").touch()
    source(tmp_path)[0].check_losses("source", keep_classes=True)
    assert "a/empty.jpg" in caplog.text
    (tmp_path / "b/page.jpg").write_text("<html>")
    with pytest.raises(UserError, match=r"2 of the source's 22 .* more than 5%"):
        source(tmp_path)[0].check_losses("source", keep_classes=True)
    (tmp_path / "c").mkdir()
    (tmp_path / "b/page.jpg").rename(tmp_path / "c/page.jpg")
    with pytest.raises(UserError, match="class c can be read"):
        source(tmp_path)[0].check_losses("source", keep_classes=True)


def test_the_summary_names_small_classes_duplicates_and_conflicts(tmp_path):
    root = make(tmp_path, "cat/a.png", "dog/b.png")
    shutil.copy(root / "cat/a.png", root / "dog/copy.png")
    found, classes = source(root)
    text = "\n".join(summary.summarise(found, found, classes))
    for part in (
        "cat 1, dog 2",
        "small source classes: cat (1)",
        "within the source: 1",
        "cat/a.png = dog/copy.png",
        "no shift",
    ):
        assert part in text


def test_a_file_that_changes_after_its_check_is_not_used(tmp_path):
    found, _ = source(make(tmp_path, "cat/a.png", "dog/b.png"))
    found.entries[0].path.write_bytes(pictures.VARIANTS["jpeg"][0])
    with pytest.raises(UserError, match="changed while"):
        found.entries[0].pixels()


LISTS = {
    "spaces": "x/a b.png cat\ny/c,d.png big dog\n",
    "tabs": "x/a b.png\tcat\r\ny/c,d.png\tbig dog",
    "csv": 'path,label\nx/a b.png,cat\n"y/c,d.png",big dog\n',
    "csv with spaces": 'path, label\nx/a b.png, cat\n"y/c,d.png", big dog\n',
    "no header": 'x/a b.png,cat\n"y/c,d.png",big dog\n',
    "spreadsheet": "\ufeffPath;Label;\r\n;;\r\nx\\a b.png;cat;\r\n\r\ny\\c,d.png;big\xa0dog ;\r\n",
    "title and other columns": 'Our photos,,\nlabel,note,path\ncat,,x/a b.png\nbig dog,hm,"y/c,d.png"\n',
}


@pytest.mark.parametrize("name", LISTS)
def test_lists_as_people_save_them(tmp_path, name):
    make(tmp_path, "x/a b.png", "y/c,d.png")
    (tmp_path / "list.txt").write_bytes(LISTS[name].encode())
    assert labels(source(tmp_path / "list.txt")[0]) == {"x/a b.png": "cat", "y/c,d.png": "big dog"}


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a.png,café\n".encode("cp1252"), "UTF-8"),
        (b"elsewhere/a.png,cat\n", "names no image that exists"),
        (b"path,label\na.png,cat,tabby\n", "more than 2 cells"),
        (b"path,label,label\na.png,cat,dog\n", "two columns named label"),
    ],
)
def test_an_ambiguous_list_names_the_cause(tmp_path, content, message):
    (make(tmp_path, "a.png") / "list.csv").write_bytes(content)
    with pytest.raises(UserError, match=message):
        source(tmp_path / "list.csv")


def test_label_numbers_take_their_folders_names_and_never_their_positions(tmp_path):
    make(tmp_path, "Real World/Drill/a.png", "Real World/Alarm/b.png", "flat/c.png", "flat/d.png")
    lists = {
        "source": "Real World/Drill/a.png 0\nReal World/Alarm/b.png 1\n",
        "renumbered": "Real World/Drill/a.png 1\nReal World/Alarm/b.png 0\n",
        "flat": "flat/c.png 0\nflat/d.png 1\n",
    }
    for name, text in lists.items():
        (tmp_path / f"{name}.txt").write_text(text)
    _, classes = source(tmp_path / "source.txt")
    assert classes.names == ("Alarm", "Drill")
    for name in lists:
        assert [e.label for e in reading.find_labelled(str(tmp_path / f"{name}.txt"), classes, Places())] == [
            "Drill",
            "Alarm",
        ]


def test_real_office31(real_data):
    found, classes = source(real_data / "office31/dslr")
    assert (len(found.entries), len(classes.names)) == (498, 31)
    with pytest.raises(UserError, match="look like domains"):
        source(real_data / "office31")
