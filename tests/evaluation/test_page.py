import html.parser
from types import SimpleNamespace

import numpy as np
import pytest

from da_keras.data.classes import Classes
from da_keras.data.collection import Collection
from da_keras.data.entry import Entry
from da_keras.data.problem import Domain, Problem
from da_keras.evaluation.evidence import Results
from tests import helpers


class Page(html.parser.HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))

    def handle_data(self, data):
        self.text += data


def test_the_page_is_self_contained_and_names_stay_text(finished_run):
    page = Page((finished_run / "report.html").read_text())
    assert not {"script", "link", "iframe"} & {tag for tag, _ in page.tags}
    sources = [attributes["src"] for _, attributes in page.tags if "src" in attributes]
    assert len(sources) > 30 and all(source.startswith("data:image/") for source in sources)
    assert all(part in page.text for part in (*helpers.CLASSES, "Confusion matrix", "Least confident", "t-SNE"))


@pytest.mark.parametrize(
    ("changed", "choice", "label", "start"),
    [
        (0, None, None, "No real change"),
        (30, None, None, "Cannot tell"),
        (30, {"convincing": False}, None, "Cannot tell"),
        (30, {"convincing": True}, None, "Probably better"),
        (30, {"convincing": True}, "a", "Worse"),
        (30, None, "b", "Better"),
    ],
)
def test_verdicts(changed, choice, label, start):
    target = Collection([Entry(str(i), None, label, str(i)) for i in range(100)])
    before, after = (np.eye(2)[(np.arange(100) < count).astype(int)] for count in (0, changed))
    outcome = SimpleNamespace(probabilities=after, baseline=before, adapted=True, study=SimpleNamespace(record=choice))
    problem = Problem([], [Domain.unlabelled("camera", target.entries)], Classes(("a", "b")))
    assert Results(outcome, problem, {"camera": target}, {"method": "auto"}).verdict().startswith(start)
