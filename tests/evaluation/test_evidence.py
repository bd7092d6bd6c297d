import numpy as np
import pytest

from da_keras.evaluation import cameras, tables
from da_keras.evaluation.accuracy import target_accuracy
from tests.evaluation.cases import Case

ALARM = {"alarms": ["Nearly all images got one class."]}
SURE = {"expected_accuracy": 92.0, "expected_range": [85, 97]}


def some(count, of=100):
    return [1] * count + [0] * (of - count)


def spot_check(right, wrong=0):
    """For a case that always answers a."""
    return dict(enumerate("a" * right + "b" * wrong))


@pytest.mark.parametrize(
    ("changed", "settings", "start"),
    [
        (0, {"adapted": False}, "Not adapted. This is the source-only model. It seemed best."),
        (0, {"adapted": False, "labels": ["a"] * 100}, "Not adapted"),
        (0, {}, "No real change"),
        (30, {}, "Cannot tell"),
        (30, {"record": {"convincing": True}}, "Probably better"),
        (30, {"record": {"convincing": True}, "decision": ALARM}, "Cannot tell"),
        (30, {"record": {"convincing": True}, "labels": ["a"] * 100}, "Worse"),
        (30, {"labels": ["b"] * 100}, "Better"),
    ],
)
def test_verdicts(changed, settings, start):
    assert Case(some(changed), **settings).metrics()["verdict"].startswith(start)


def test_answers_of_unknown_are_not_taken_on_trust():
    def found(unknown):
        return Case([2] * unknown + [1] * (100 - unknown), record={"convincing": True}, decision=SURE).metrics()

    assert found(1)["verdict"].startswith("Probably better") and found(5)["verdict"].startswith("Cannot tell")
    assert "the 95% of images that get a class" in found(5)["basis"]
    assert (found(5)["colour"], found(90)["colour"]) == ("green", "red")


def test_what_auto_found_says_nothing_of_another_method():
    assert Case(some(30), record={"convincing": True}).metrics(method="mde")["verdict"].startswith("Cannot tell")


def test_copies_count_for_the_score_but_once_as_evidence():
    found = Case(some(1, 20), labels=["b"] * 20, copies=[0] * 60).metrics()
    assert found["target_accuracy"] == pytest.approx(100 * 61 / 80)
    assert found["verdict"].startswith("Cannot tell. On 20 labelled") and found["accuracy_range"][1] < 26


def test_images_that_taught_or_are_in_the_source_are_never_scored():
    case = Case([0] * 10, labels=[*"aaaaabbb", None, None], given={0: 0, 1: -2}, in_source=(1, 2, 3))
    found = case.metrics({0: "a", 2: "a", 8: "b", 9: "a"})
    assert found["target_accuracy"] == 25 and found["not_scored"] == {"taught": 2, "in_source": 2, "no_label": 2}
    assert (found["spot_check"]["images"], found["spot_check"]["accuracy"]) == (2, 50)
    assert Case([0] * 4, labels=[*"aaab"], in_source=range(4)).metrics()["target_accuracy"] == 75
    assert Case([0, 0], labels=[*"aa"], given={0: 0, 1: 0}).metrics()["target_accuracy"] is None


@pytest.mark.parametrize(
    ("names", "unknown", "answers", "caught"),
    [(("a", "b"), 2, [0, 2, 0], 50), (("a", "b"), None, [0, 1, 0], 0), (("a", "Unknown"), 1, [0, 1, 1], 100)],
)
def test_an_image_of_another_class_is_right_only_if_answered_unknown(names, unknown, answers, caught):
    case = Case(answers, labels=["a", "unknown", "unknown"], names=names, unknown=unknown)
    scores = target_accuracy(*case.parts)
    assert scores == case.metrics()["scores"] and scores["source_only"]["h_score"] == 0
    assert scores["adapted"]["unknown_caught"] == caught
    assert scores["adapted"]["accuracy"] == pytest.approx((100 + 2 * caught) / 3)


@pytest.mark.parametrize(
    ("settings", "checked", "colour", "step"),
    [
        ({}, {}, "amber", "Open label.html, label the first 50"),
        ({"decision": SURE}, {}, "green", "Confirm this estimate"),
        ({"decision": {**SURE, **ALARM}}, {}, "red", "Do not rely"),
        ({"decision": {"expected_accuracy": 45.0}}, {}, "red", "Do not rely"),
        ({"decision": SURE}, spot_check(24, 26), "red", "Do not rely"),
        ({"decision": SURE}, spot_check(43, 7), "amber", "If the low end"),
        ({"decision": SURE}, spot_check(3), "amber", "These are too few"),
        ({"decision": ALARM}, spot_check(3), "red", "Do not rely"),
        ({"decision": ALARM}, spot_check(49, 1), "green", "Use the model"),
        ({"decision": ALARM, "labels": ["a"] * 100}, {}, "green", "Use the model"),
        ({"decision": ALARM, "labels": ["a"] * 30 + [None] * 70}, {}, "red", "Do not rely"),
        ({"labels": [None] * 50 + ["a"] * 50}, spot_check(10, 40), "red", "Do not rely"),
        ({"labels": ["a"] * 90 + ["b"] * 10, "before": [0] * 90 + [1] * 10}, {}, "amber", "Open label.html"),
    ],
)
def test_the_colour_and_the_next_step(settings, checked, colour, step):
    found = Case([0] * 100, **settings).metrics(checked)
    assert found["colour"] == colour and found["next_step"].startswith(step)


def test_a_spot_check_replaces_the_range_and_leaves_the_estimate():
    case = Case([0] * 100)
    assert case.metrics()["accuracy_range"] == [65, 85] and case.metrics()["spot_check"] is None
    found = case.metrics(spot_check(45, 5))
    assert found["accuracy_range"] == found["spot_check"]["interval"] == pytest.approx([78.19, 96.67], abs=0.01)
    assert found["measured"] and found["expected_range"] == [65, 85]


def test_thresholds_and_the_unknown_share():
    found = Case([0, 0, 1, 2], labels=[*"aba", "unknown"], confidence=[0.92, 0.55, 0.85, 0.99]).metrics()
    rows = {row["confidence"]: row for row in found["thresholds"]}
    assert [row["answered"] for row in rows.values()] == [75, 75, 50, 50, 50, 25, 0] and found["unknown_share"] == 25
    assert (rows[0.8]["expected_accuracy"], rows[0.8]["measured"]["accuracy"]) == pytest.approx((88.5, 50))
    assert rows[0.95]["expected_accuracy"] is rows[0.95]["measured"] is None


def test_unknown_images_are_shown_in_groups_that_look_alike():
    case = Case([2] * 8 + [0] * 4)
    case.outcome.seen.target[:8:2] *= -1
    groups = [
        sorted(card["name"][0] for card in group["cards"]) for group in case.evidence().exhibits["unknown_groups"]
    ]
    assert sorted(map("".join, groups)) == ["0246", "1357"]


@pytest.mark.parametrize(
    ("moved", "decision", "earlier", "worth"),
    [
        (20, {}, None, True),
        (1, {}, None, False),
        (1, ALARM, None, True),
        (20, {"expected_accuracy": 97.0}, None, False),
        (20, {}, {"labels": 1, "changed": 19.0, "expected_accuracy": 74.5}, False),
        (20, {}, {"labels": 1, "changed": 10.0, "expected_accuracy": 74.5}, True),
    ],
)
def test_whether_another_round_is_worth_the_time(moved, decision, earlier, worth):
    case = Case(some(moved), before_labels=[0] * 100, given={0: 1, 99: 0}, decision=decision)
    found = case.metrics(rounds=[earlier] if earlier else [])["labels"]
    assert (found["labels"], found["changed"], found["another_round"]) == (2, moved, worth)
    assert len(found["rounds"]) == 1 + bool(earlier)


def test_the_labels_gain_is_measured_without_them():
    found = Case(some(6, 10), labels=["b"] * 10, before_labels=[0] * 10, given={0: 1, 1: 1}).metrics()["labels"]
    assert [found["measured"][key] for key in ("images", "before", "after")] == [8, 0, 50]


def test_each_camera_has_a_row_and_a_bad_one_is_named():
    found = Case([0, 1] * 40, labels=[*"ab" * 30, *"ba" * 10], cameras=["door"] * 40 + ["till"] * 40).metrics()
    rows = [(row["name"], row["images"], row["measured"]["accuracy"]) for row in found["cameras"]]
    assert rows == [("door", 40, 100), ("till", 40, 50)]
    assert found["weak_camera"] == "till" and "till" in found["next_step"]


def test_a_camera_that_is_confidently_misread_is_named_without_labels():
    case = Case([0, 1, 2, 3] * 40, names=tuple("abcd"), unknown=4, cameras=["door"] * 80 + ["till"] * 80)
    assert case.metrics()["weak_camera"] is None
    np.random.default_rng(0).shuffle(case.outcome.seen.target[80:])
    assert case.metrics()["weak_camera"] == "till"


@pytest.mark.parametrize(
    ("other", "named"),
    [
        ({}, None),
        ({"expected_accuracy": 70}, "b"),
        ({"unknown_share": 60}, "b"),
        ({"expected_accuracy": 70, "measured": {"images": 40, "accuracy": 90, "interval": [76, 97]}}, None),
        ({"measured": {"images": 20, "accuracy": 75, "interval": [51, 91]}}, None),
        ({"measured": {"images": 8, "accuracy": 0, "interval": [0, 37]}}, "b"),
    ],
)
def test_a_camera_is_named_only_on_clear_grounds(other, named):
    first = {"name": "a", "images": 100, "unknown_share": 2, "expected_accuracy": 90, "measured": None}
    assert cameras.weakest([first, {**first, "name": "b", **other}]) == named


def test_the_tables():
    case = Case([1, 2], before=[0, 1], copies=[0], confidence=np.array([0.8, 0.6]))
    header, rows = tables.predictions(*case.parts)
    assert header == ("path", "label", "confidence", "known")
    first = ("b", "0.800000", "0.900000")
    assert list(rows) == [("0.png", *first), ("1.png", "unknown", "0.600000", "0.400000"), ("copy0", *first)]
    assert list(tables.comparison(*case.parts)[1])[1] == ("1.png", case.images[1].digest, "unknown", "b")
    assert list(tables.to_label(case.problem, [1])[1]) == [("1.png", "")]
    assert list(tables.spot_check(case.problem, [1])[1]) == [(str(case.images[1].path.absolute()), "")]
