import dataclasses
import json
import re
import uuid

import numpy as np
import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.support.wait import WebDriverWait

from da_keras import files
from da_keras.annotation.page import page
from da_keras.data.classes import Classes
from da_keras.data.problem import NO_LABEL, Domain, Problem
from tests.evaluation.cases import picture, probabilities

NAMES = ("cat", "dog", "fox")
FILES = [f"{i}.png" for i in range(8)]
TEACH, CHECK = [3, 0, 1, 2, 4], [5, 6, 7]


def problem_of(names=NAMES, paths=FILES):
    return Problem([], [Domain.unlabelled("t", [picture(i, path) for i, path in enumerate(paths)])], Classes(names))


def render(names=NAMES, paths=FILES, answers=(1,) * 8, to_label=TEACH, run_id="run"):
    examples = {c: [picture(100 + c)] for c in range(len(names))}
    suggestions = probabilities(list(answers), len(names) + 1)
    return page.render(problem_of(names, paths), names, examples, to_label, CHECK, suggestions, run_id)


@dataclasses.dataclass
class User:
    browser: object
    folder: object

    def open(self, **settings):
        files.write_text(path := self.folder / "label.html", render(**{"run_id": str(self.folder), **settings}))
        self.browser.show(path)

    def press(self, *keys):
        ActionChains(self.browser).send_keys(*keys).perform()

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def texts(self, selector):
        return self.browser.execute_script(
            "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector
        )

    def save(self):
        folder = self.folder / uuid.uuid4().hex
        self.browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(folder)})
        ActionChains(self.browser).key_down(Keys.CONTROL).send_keys("s").key_up(Keys.CONTROL).perform()
        return WebDriverWait(self.browser, 60, 0.05).until(lambda _: next(folder.glob("*.csv"), None))

    def saved(self):
        return [(row["path"], row["label"]) for row in files.read_csv(self.save())]


@pytest.fixture
def user(browser, tmp_path):
    yield User(browser, tmp_path)
    assert not browser.get_log("browser")


def test_a_round_from_the_keyboard_survives_a_reload(user):
    user.open()
    user.press(Keys.ENTER, "1", "?", Keys.ARROW_RIGHT, "1")
    user.browser.refresh()
    assert user.find("#done").is_displayed()
    user.press(Keys.ARROW_LEFT, "fo", Keys.ENTER)
    assert user.saved() == [("3.png", "dog"), ("0.png", "cat"), ("1.png", "unknown"), ("4.png", "fox")]


def test_an_answer_can_be_changed_later_and_a_held_key_answers_once(user):
    user.open()
    user.find("#classes button").click()
    user.press(Keys.ENTER)
    user.browser.execute_cdp_cmd("Input.dispatchKeyEvent", {"type": "keyDown", "key": "Enter", "autoRepeat": True})
    user.find("#strip button:nth-child(2)").click()
    user.press(Keys.ARROW_RIGHT)
    user.find("#strip button").click()
    user.press("3")
    assert user.saved() == [("3.png", "fox"), ("0.png", "dog")]


def test_runs_and_rounds_do_not_mix(user):
    user.open()
    user.press("1", "2")
    for other, count in (({"run_id": "other"}, "0/5"), ({"to_label": TEACH[::-1]}, "0/5"), ({}, "2/5")):
        user.open(**other)
        assert user.find("#teach span").text == count


def test_hundreds_of_classes_are_searched_and_the_spot_check_has_no_hint(user):
    names = (*(f"{i} grams" for i in range(300)), "Crème_fraîche")
    user.open(names=names, answers=(250,) * 8)
    assert user.texts("#classes b")[0] == user.find("#classes .active b").text == "250 grams"
    user.press("25", Keys.ARROW_DOWN, Keys.ENTER, "fraiche cre", Keys.ENTER, "nothing", Keys.ENTER, Keys.ESCAPE)
    user.find("#check").click()
    assert user.texts("#classes b") == list(names) and not user.texts("main .active")
    shown = user.find("#name").text
    user.press(Keys.ENTER, "7 g", Keys.ENTER)
    assert user.saved() == [("3.png", "25 grams"), ("0.png", "Crème_fraîche"), (shown, "7 grams")]
    assert shown in ("5.png", "6.png", "7.png")


def test_names_stay_text_in_the_page_and_the_file(user, tmp_path):
    names = ("</script><img src=x onerror=alert(1)>", '=HYPERLINK("x")', "a;=1", "@猫,\n<!--")
    paths = ["-1+1.png", '<b>"x",.png', "caf\udce9 😀.png", "'=a.png", *FILES[4:]]
    user.open(names=names, paths=paths, answers=(0, 1, 2, 3) * 2, to_label=range(4))
    assert sorted(user.texts("#classes b")) == sorted(names)
    user.press(Keys.ENTER)
    assert user.find("#name").text == paths[1]
    user.press(*[Keys.ENTER] * 3)
    assert user.saved() == list(zip(paths, names, strict=False))
    assert all(cell in user.save().read_bytes() for cell in (b"'-1+1.png", b"\"'=HYPERLINK", b'"a;=1"', b"''=a.png"))


def test_the_page_does_not_depend_on_what_the_model_thinks_of_the_spot_check():
    assert render(answers=(1,) * 8) == render(answers=(1, 1, 1, 1, 1, 0, 2, 3)) != render(answers=(0,) * 8)
    assert render(to_label=[5, *TEACH]) == render()


def test_at_most_a_hundred_images_are_asked_for_and_no_example_is_in_the_spot_check():
    problem = problem_of(paths=[f"{i}.png" for i in range(120)])
    examples = {0: problem.target.images[:2]}
    text = page.render(problem, NAMES, examples, np.arange(1, 120), [0], probabilities([0] * 120, 3), "run")
    data = json.loads(re.search('application/json">(.*?)</script>', text)[1])
    assert [image["name"] for image in data["images"]] == [f"{i}.png" for i in (*range(1, 101), 0)]
    assert [len(each["pictures"]) for each in data["classes"]] == [1, 0, 0]


def test_examples_come_from_the_source_or_else_from_labelled_and_sure_target_images():
    source = Domain("s", [picture(100, "source.png")], np.array([0]))
    target = Domain("t", problem_of().target.images, np.array([1] + [NO_LABEL] * 7))
    sure = probabilities([0, 1, 1, 1, 1, 1, 0, 0], 3, np.linspace(0.5, 0.9, 8))
    found = page.choose_examples(Problem([source], [target], Classes(NAMES)), sure, [5])
    assert [[entry.name for entry in found[c]] for c in range(3)] == [["source.png"], ["0.png", "4.png", "3.png"], []]
