import errno
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from keras import ops

import da_keras
from da_keras import UserError, files
from da_keras.data.batches import Inputs
from da_keras.store import directory
from da_keras.terms import Term
from da_keras.training import checkpoints, devices, trainer
from tests import helpers
from tests.helpers import TINY

LONG = {**TINY, "steps": 60, "flip": True}


@pytest.fixture(scope="module")
def undisturbed(domains, tmp_path_factory):
    da_keras.adapt(*domains, folder := tmp_path_factory.mktemp("undisturbed"), **LONG)
    return folder


def test_a_killed_run_resumes_to_the_same_result_past_a_damaged_checkpoint(domains, undisturbed, tmp_path, caplog):
    flags = helpers.flags(source=domains[0], target=domains[1], run_dir=tmp_path, **LONG)
    process = subprocess.Popen(
        [sys.executable, "-m", "da_keras.train", *flags], cwd=helpers.ROOT, stderr=subprocess.PIPE
    )
    while len(list(tmp_path.glob("checkpoints/mde/step-*"))) < 2:
        assert process.poll() is None, process.stderr.read()
        time.sleep(0.005)
    process.kill()
    process.communicate()
    newest = max(tmp_path.glob("checkpoints/mde/step-*"))
    newest.write_bytes(newest.read_bytes()[:5000])
    with caplog.at_level("INFO", "da_keras"):
        da_keras.adapt(*domains, tmp_path, **LONG)
    assert "Resuming mde at step" in caplog.text
    assert "damaged checkpoint" in caplog.text
    helpers.assert_same_weights(undisturbed, tmp_path)
    assert (tmp_path / "predictions.csv").read_text() == (undisturbed / "predictions.csv").read_text()


def train(folder, *terms):
    xs, ys, xt, _ = helpers.clusters(0)
    learner = helpers.learner_on(xs, trainer.Trainer(devices.discover(), folder / "checkpoints", folder / "logs"))
    learner.fit("stage", learner.new_tower(4), Inputs(xs, ys, xt), terms)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_step_that_it_interrupts(tmp_path, monkeypatch, stop):
    def steps(numbers, *arguments, **options):
        for number in numbers:
            if number == 13:
                signal.raise_signal(stop)
            yield number

    monkeypatch.setattr(trainer, "bar", steps)
    with pytest.raises(KeyboardInterrupt):
        train(tmp_path)
    assert max(tmp_path.glob("checkpoints/stage/*")).name == "step-000000013.npz"


def test_a_full_disk_is_reported_and_the_run_goes_on_afterwards(domains, undisturbed, tmp_path, monkeypatch):
    def savez(path, *values, history):
        if len(history) > 30:
            path.write_bytes(b"PK")
            raise OSError(errno.ENOSPC, "No space left on device")
        write(path, *values, history=history)

    write = np.savez
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(checkpoints.np, "savez", savez)
        da_keras.adapt(*domains, tmp_path, **LONG)
    da_keras.adapt(*domains, tmp_path, **LONG)
    helpers.assert_same_weights(undisturbed, tmp_path)


def test_a_loss_that_is_not_finite_is_named_and_the_last_checkpoint_stays(tmp_path):
    class Fuse(Term):
        def value(self, batch):
            return ops.sqrt(25 - batch.step)

    with pytest.raises(UserError, match="step 27: the loss term fuse is not finite"):
        train(tmp_path, Fuse(name="fuse"))
    saved = np.load(max(tmp_path.glob("checkpoints/stage/*")))
    assert len(saved["history"]) == 20 and all(np.isfinite(value).all() for value in saved.values())


def test_another_run_is_never_overwritten(domains, undisturbed, tmp_path):
    before = {path: files.sha256(path) for path in undisturbed.rglob("*") if path.is_file()}
    with pytest.raises(UserError, match="--method was mde and is now dan; --steps was 60 and is now 12"):
        da_keras.adapt(*domains, undisturbed, **{**LONG, "method": "dan", "steps": 12})
    assert before == {path: files.sha256(path) for path in undisturbed.rglob("*") if path.is_file()}
    run = shutil.copytree(undisturbed, tmp_path / "run")
    assert da_keras.adapt(domains[0], shutil.copytree(domains[1], tmp_path / "same"), run, **LONG)["method"] == "mde"
    changed = {
        path.name for path, digest in before.items() if files.sha256(run / path.relative_to(undisturbed)) != digest
    }
    # They hold the new paths.
    assert changed <= {"run.json", "images.json", "annotations.jsonl", "spot_check.csv", "flags.cfg"}


@pytest.mark.parametrize("name", ["thesis.tex", "skipped.csv", "run.json"])
def test_a_users_own_files_are_left_alone(domains, tmp_path, name):
    (tmp_path / name).write_text('{"mine": 1}')
    with pytest.raises(UserError, match=name):
        da_keras.adapt(*domains, tmp_path, **TINY)
    assert [path.read_text() for path in tmp_path.iterdir()] == ['{"mine": 1}']


def test_a_second_process_is_refused(domains, tmp_path):
    with directory.RunDirectory(tmp_path).locked(), pytest.raises(UserError, match="Another process is working in"):
        da_keras.adapt(*domains, tmp_path, **TINY)
