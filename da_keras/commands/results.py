"""Writes all that a run gives its user: the model, its tables, its pages and its exports."""

import dataclasses
import functools
from typing import Any

import numpy as np

from da_keras import files
from da_keras.annotation import questions as labelling
from da_keras.annotation.answers import Answers
from da_keras.classifier.drift import Reference
from da_keras.classifier.model import Classifier, assemble, load_classifier
from da_keras.commands import exporting
from da_keras.commands.intake import Intake
from da_keras.commands.plan import Plan
from da_keras.data.collection import Collection
from da_keras.data.problem import NO_LABEL, Problem
from da_keras.evaluation import tables
from da_keras.evaluation.evidence import Evidence, assess
from da_keras.export.folder import published
from da_keras.export.verification import latency_ms
from da_keras.fitting.fitted import Fitted, Outcome
from da_keras.fitting.labels import learn
from da_keras.fitting.sight import Sight
from da_keras.fitting.student import distil
from da_keras.progress import log
from da_keras.store import earlier
from da_keras.store import state as storage
from da_keras.store.directory import RunDirectory


@dataclasses.dataclass
class Results:
    """`sight.problem` holds the labels that teach."""

    directory: RunDirectory
    plan: Plan
    intake: Intake
    sight: Sight
    answers: Answers

    def write(self, fitted: Fitted | None) -> None:
        """Replaces the results by those of `fitted`. Without it the model stays, and what is missing is added."""
        directory, config, problem = self.directory, self.plan.config, self.sight.problem
        student = directory.ledger.get("student", "") if config.student is None else config.student
        new_student = bool(fitted) or student != directory.ledger.get("student", "")
        exported = None
        if fitted:
            exported = assemble(
                fitted.tower, fitted.decision, self.plan.backbone, problem.classes, problem.target.images
            )
            directory.keep_model()
            exported.save(directory.model)
            directory.write_table(directory.predictions, *tables.predictions(*self._beside_truth(fitted.outcome)))
            directory.write_table(directory.comparison, *tables.comparison(*self._beside_truth(fitted.outcome)))
        parts = (directory.evidence, directory.taught_features, directory.reference, directory.to_label)
        changed = new_student or not all(path.exists() for path in parts)
        if changed:
            outcome = fitted.outcome if fitted else self._outcome
            about = self._about()
            files.remove(directory.student)
            if student:
                exported, about["student"] = self._student(student, outcome, exported)
            evidence = assess(*self._beside_truth(outcome), about, self.intake.findings(), self.answers.checked)
            evidence.save(directory.evidence)
            earlier.remember(directory, outcome.seen.target, problem.target.labels, problem.classes)
            Reference.of(outcome.seen.target, outcome.probabilities, outcome.seen.cameras, config.seed).save(
                directory.reference
            )
            labelling.write_questions(directory, outcome, problem, self.answers, self.intake.images, config.seed)
            if new_student:
                directory.finish({**evidence.metrics(), "data_hashes": self.intake.hashes()})
            directory.note(answers=self.answers.id, student=student)
        labelling.write_spot_check(directory, problem, self.intake.images, config.seed)
        before = published(directory.exported_model, directory.export)
        try:
            exporting.add_missing(directory, config.export, config.int8, problem.target.images, exported)
        finally:
            exports = published(directory.exported_model, directory.export)
            if config.report and (new_student or exports != before or not directory.report.exists()):
                self._write_report(exports)
            elif new_student:
                files.remove(directory.report)  # It would describe the model before this one.

    def _beside_truth(self, outcome: Outcome) -> tuple[Outcome, Problem, dict[str, Collection]]:
        return outcome, self.sight.problem, self.intake.targets

    @functools.cached_property
    def _outcome(self) -> Outcome:
        """That of the stored model. Only the part without labels is stored, so the rest is learnt again."""
        (tower, outcome), problem = storage.load(self.directory.state), self.sight.problem
        if not self.answers.checked and np.all(problem.target.labels == NO_LABEL):
            return outcome
        return learn(self.sight, self.plan.recipe(problem), tower, outcome, self.answers.checks(problem)).outcome

    def _about(self) -> dict[str, Any]:
        config = self.plan.config
        about = {name: getattr(config, name) for name in ("source", "target", "method", "backbone", "finetune", "seed")}
        labels = self.directory.metrics().get("labels") if self.directory.is_finished else None
        taught = np.sum(self.sight.problem.target.labels != NO_LABEL)
        rounds = [each for each in (labels["rounds"] if labels else ()) if each["labels"] < taught]
        return {**about, "source": config.source or ("the class names",), "rounds": rounds}

    def _student(self, name: str, teacher: Outcome, model: Classifier | None) -> tuple[Classifier, dict[str, Any]]:
        plan, problem = self.plan.for_student(name), self.sight.problem
        student = distil(
            Sight(problem, plan.reader, self.sight.devices, plan.config.seed), plan.recipe(problem), teacher
        )
        small = assemble(student.tower, student.decision, plan.backbone, problem.classes, problem.target.images)
        small.save(self.directory.student)
        return small, {
            "name": name,
            "agreement": student.agreement,
            "images": student.held_out,
            "bytes": self.directory.student.stat().st_size,
            "latency_ms": latency_ms(small.runtime),
            "teacher_bytes": self.directory.model.stat().st_size,
            "teacher_latency_ms": latency_ms((model or load_classifier(self.directory.model)).runtime),
        }

    def _write_report(self, exports: dict[str, Any]) -> None:
        from da_keras.evaluation.report import page

        log.info("Writing the report.")
        files.write_text(self.directory.report, page.render(Evidence.load(self.directory.evidence), exports))
