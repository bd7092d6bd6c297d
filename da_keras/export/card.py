"""`MODEL_CARD.md`: what the exported model is, what it learnt from, and what was measured."""

from collections.abc import Mapping
from typing import Any

from huggingface_hub import EvalResult, ModelCardData

from da_keras.evaluation import pages
from da_keras.evaluation.evidence import Evidence


def render(evidence: Evidence, metadata: Mapping[str, Any], exports: Mapping[str, Any]) -> str:
    """`metadata` is the exported model's, and `exports` that part of the manifest."""
    figures, target = evidence.metrics(), ", ".join(evidence.about["target"]).encode(errors="replace").decode()
    student = figures["student"]
    accuracy = (student["measured"] or {}).get("accuracy") if student else figures["accuracy"]
    results = None
    if accuracy is not None:
        results = [EvalResult("image-classification", "private", target, "accuracy", round(accuracy, 1))]
    front = ModelCardData(
        model_name=f"Image classifier for {target}" if results else None,
        license=(metadata["backbone"].get("licence") or "unknown").lower(),
        library_name="keras",
        pipeline_tag="image-classification",
        tags=["da_keras", "domain-adaptation"],
        eval_results=results,
    )
    return f"---\n{front.to_yaml()}\n---\n\n{pages.card(evidence, metadata, exports).strip()}\n"
