import pytest

from da_keras import UserError
from da_keras.data.classes import Classes, read_class_names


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
