"""Makes `report.html` from stored evidence."""

from collections.abc import Mapping
from typing import Any

from da_keras.evaluation import templates
from da_keras.evaluation.evidence import Evidence
from da_keras.evaluation.report import plots

_CONFUSIONS = 10


def render(evidence: Evidence, exports: Mapping[str, Mapping[str, Any]]) -> str:
    """`exports` is that part of the exports' manifest."""
    shown = evidence.exhibits
    names = [row["name"] for row in shown["classes"]]
    mistakes = sorted((cell for cell in shown["confusion"] if cell[0] != cell[1]), key=lambda cell: -cell[2])
    return templates.fill(
        "report/page.html",
        about=evidence.about,
        figures=evidence.metrics(),
        shown=shown,
        exports=exports,
        largest_share=max(max(row["shares"]) for row in shown["classes"]),
        mistakes=[(names[truth], names[answer], count) for truth, answer, count in mistakes[:_CONFUSIONS]],
        plots={
            "embeddings": plots.embeddings(shown["views"]["panels"], shown["views"]["sources"]),
            "confusion": shown["confusion"] and plots.confusion(shown["confusion"], len(names)),
            "curves": shown["curves"] and plots.curves(shown["curves"]["terms"]),
        },
    )
