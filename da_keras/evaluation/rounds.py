"""What the labels from `--labels` changed, and whether to give more."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from da_keras.evaluation import scoring
from da_keras.evaluation.truth import Truth
from da_keras.evaluation.verdict import Standing, changed, percent

if TYPE_CHECKING:
    from da_keras.fitting.fitted import Outcome

# In points: with fewer mistakes left, or less change in the last round, five minutes of labelling buy little.
_LITTLE_LEFT = 5
_LITTLE_CHANGE = 2


def _advice(standing: Standing, rounds: Sequence[Mapping[str, Any]], images_left: int) -> tuple[bool, str]:
    last, wrong = rounds[-1], 100 - standing.accuracy
    moved = last["changed"]
    if len(rounds) > 1:  # Each round's change is counted from the model without labels.
        moved = max(abs(last[key] - rounds[-2][key]) for key in ("changed", "expected_accuracy"))
    if not images_left:
        return False, "No image is left to label."
    if standing.is_red:
        return True, "Another round is worth the time: the model cannot be relied on yet."
    if wrong < _LITTLE_LEFT:
        return False, f"Another round is hardly worth the time: only about {wrong:.0f}% of the answers are wrong."
    if moved < _LITTLE_CHANGE:
        return False, f"Another round is hardly worth the time: the last one moved the result by {moved:.1f} points."
    return True, (
        f"Another round is worth the time: about {wrong:.0f}% of the answers are still wrong, and the last round "
        "made a difference."
    )


def account(
    outcome: "Outcome", truth: Truth, standing: Standing, earlier: Sequence[Mapping[str, Any]]
) -> dict[str, Any] | None:
    """`None` if no label taught. The last of its `rounds` is this one, to be passed among `earlier` next time."""
    after, before, sample = outcome.probabilities, outcome.before_labels, standing.sample
    if before is None or not truth.taught.any():
        return None
    this = {
        "labels": int(truth.taught.sum()),
        "changed": percent(changed(after, before)),
        "expected_accuracy": float(outcome.decision["expected_accuracy"]),
    }
    worth, advice = _advice(standing, [*earlier, this], int(truth.fair.sum()))
    gain = None
    if len(sample.rows):
        found = scoring.compare(sample.correct(after), sample.correct(before))
        gain = {"images": found["images"], "before": found["source_only_accuracy"], "after": found["adapted_accuracy"]}
        gain["interval"] = found["interval"]
    return {**this, "measured": gain, "another_round": worth, "advice": advice, "rounds": [*earlier, this]}
