import html.parser
import subprocess
import sys

import pytest

from da_keras.evaluation.evidence import Evidence
from da_keras.evaluation.report import page
from tests.evaluation.cases import Case

NAMES = ("<script>alert(1)</script>", "=1+1 & 猫")
EXPORTS = {"onnx": {"path": "model.onnx", "bytes": 371_200_000, "latency_ms": 212.34, "parity": {}}}
STUDENT = {"name": "resnet18", "agreement": 94.5, "images": 40, "bytes": 11_200_000, "latency_ms": 9.0}
STUDENT |= {"teacher_bytes": 372_000_000, "teacher_latency_ms": 210.0}


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)
        self.text = " ".join(self.text.split())

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data + " "


@pytest.fixture(scope="module")
def evidence():
    """A run with every part that a report can have."""
    case = Case(
        [0, 1, 2] * 20,
        labels=[*NAMES, "unknown"] * 20,
        names=NAMES,
        given={0: 1, 1: -2},
        before_labels=[0] * 60,
        cameras=["<b>door"] * 30 + ["till\udcff"] * 30,
        record={"doubtful": [{"row": 0, "given": 1, "likely": 0}, {"row": 1, "given": -2, "likely": 1}]},
    )
    rounds = [{"labels": 1, "changed": 10.0, "expected_accuracy": 60.0}]
    return case.evidence({3: NAMES[0], 4: NAMES[0]}, student=STUDENT, rounds=rounds, target=["x" * 300])


@pytest.fixture(scope="module")
def report(evidence, tmp_path_factory):
    folder = tmp_path_factory.mktemp("report")
    evidence.save(folder / "evidence.json")
    stored = Evidence.load(folder / "evidence.json")
    assert stored == evidence
    (folder / "report.html").write_text(page.render(stored, EXPORTS), encoding="utf-8")
    return folder / "report.html"


def test_the_page_is_self_contained_and_names_stay_text(report):
    found = Page(report.read_text(encoding="utf-8"))
    assert not {"script", "link", "iframe"} & {tag for tag, _ in found.tags}
    sources = [attributes["src"] for _, attributes in found.tags if "src" in attributes]
    assert len(sources) > 30 and all(source.startswith("data:image/") for source in sources)
    assert all(part in found.text for part in (*NAMES, "<b>door", "Confusion matrix", "Least confident", "t-SNE"))


@pytest.mark.parametrize(
    "part",
    [
        "onnx model.onnx 371.2 MB 212.3 ms",
        "Size 372.0 MB 11.2 MB Latency 210.0 ms 9.0 ms",
        "94.5% of 40 images",
        "In your spot check, 50.0% of 2 answers were right, with a 95% interval from 1 to 99%",
        "Your 2 labels changed the answer for 66.7%",
        f"{NAMES[1]} {NAMES[0]} 0.png unknown {NAMES[1]} 1.png",
        "Group 1:",
        "H-score 0.0% 100.0%",
    ],
)
def test_the_page_says(report, part):
    assert part in Page(report.read_text(encoding="utf-8")).text


@pytest.mark.parametrize("answers", [[0], [2, 2, 2]])
def test_a_bare_run_has_a_report(answers):
    case = Case(answers, adapted=False)
    case.outcome.histories, case.outcome.views.before = {}, case.outcome.views.before[:0]
    text = Page(page.render(case.evidence(source=[]), {})).text
    assert "Expected accuracy: 65 to 85%" in text and "Not adapted" in text and "Exports" not in text


@pytest.mark.parametrize("size", [(1280, 720), (360, 740)])
def test_the_first_screen_has_the_answer_in_plain_words(report, browser, size):
    browser.show(report, *size)
    width, bottom, text = browser.execute_script(
        """const texts = [...document.querySelectorAll("p, h2, th")];
        const above = texts.filter(e => e.getBoundingClientRect().top < innerHeight);
        const bottom = document.getElementById("summary").getBoundingClientRect().bottom;
        return [document.documentElement.scrollWidth, bottom, above.map(e => e.innerText).join(" ")]"""
    )
    assert width <= size[0] and bottom <= size[1]
    assert "Measured accuracy: 93 to 100%" in text and "Next step" in text
    assert not any(word in text.lower() for word in ("modularity", "candidate", "pseudo", "fc7", "logit"))
    assert browser.execute_script("return [...document.images].every(image => image.naturalWidth)")
    assert not browser.get_log("browser")


def test_a_report_needs_no_tensorflow():
    code = "import sys, da_keras.evaluation.report.page; assert not {'tensorflow', 'keras'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
