"""Small domains, and ways to run the product on them."""

import contextlib
import functools
import http.server
import re
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
from PIL import Image

import da_keras
from da_keras import files

ROOT = Path(__file__).parents[1]
# Names that a spreadsheet or a browser would run, and one outside ASCII.
CLASSES = ("<script>", "=1+1", "tasse à café")
TINY = {
    "backbone": "small_cnn",
    "image_size": 16,
    "method": "mde",
    "steps": 12,
    "batch_size": 8,
    "export": "",
    "report": False,
}


FROZEN = {**TINY, "method": "auto", "finetune": False, "steps": 60}


def draw_domain(root, seed, classes=CLASSES, count=8, dim=False):
    """Noisy pictures of several sizes, in which the class is the strongest colour."""
    rng = np.random.default_rng(seed)
    for c, name in enumerate(classes):
        (root / name).mkdir(parents=True)
        for i in range(count):
            pixels = rng.integers(0, 100, (20 + i % 3, 24, 3))
            pixels[..., c % 3] += 150
            image = Image.fromarray((pixels * (0.7 if dim else 1)).astype(np.uint8))
            image.save(root / name / f"{c}_{i}.{'png' if i % 2 else 'jpg'}")
    return root


def flags(**settings):
    return [f"--{name}={value}" for name, value in settings.items()]


def command(name, *arguments, **options):
    arguments = [sys.executable, "-m", f"da_keras.{name}", *map(str, arguments)]
    return subprocess.run(arguments, capture_output=True, text=True, cwd=ROOT, **options)


def weights_of(run_dir):
    return da_keras.load_classifier(run_dir).model.get_weights()


def assert_same_weights(a, b):
    for x, y in zip(weights_of(a), weights_of(b), strict=True):
        np.testing.assert_array_equal(x, y)


def clusters(seed, classes=4, per_class=30, shift=1.0, width=24, spread=0.6, target_counts=None):
    """Gaussian classes, and a target that is moved as a whole and class by class: (xs, ys, xt, yt)."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(classes, width))
    ys = rng.permutation(np.repeat(np.arange(classes), per_class))
    yt = rng.permutation(np.repeat(np.arange(classes), per_class if target_counts is None else target_counts))
    moved = centres + shift * (rng.normal(size=width) + 0.3 * rng.normal(size=centres.shape))
    xs, xt = (means[y] + spread * rng.normal(size=(len(y), width)) for means, y in ((centres, ys), (moved, yt)))
    return xs.astype("float32"), ys.astype("int32"), xt.astype("float32"), yt


def learner_on(xs, trainer=None, classes=31, **settings):
    """A learner for ready-made features or pixels."""
    from da_keras.commands.config import Config
    from da_keras.commands.plan import Plan
    from da_keras.training import devices, heads
    from da_keras.training.learner import Learner
    from da_keras.training.recipe import Recipe
    from da_keras.training.trainer import Trainer

    settings = {"backbone": "small_cnn", "finetune": xs.ndim == 4, "steps": 100, "batch_size": 32, **settings}
    plan = Plan.of(Config(**settings))
    recipe, moments = (
        Recipe.of(vars(plan.config), plan.backbone, len(xs), classes),
        heads.Moments.of(xs) if xs.ndim == 2 else None,
    )
    return Learner(recipe, plan.backbone, trainer or Trainer(devices.discover()), moments)


def task_on(xs, ys, xt, **settings):
    """A task on ready-made features, with the posterior that the default needs."""
    from da_keras import adaptation
    from da_keras.data.batches import Inputs
    from da_keras.methods.task import Task

    classes, zeros = int(ys.max()) + 1, [np.zeros(len(x), int) for x in (xs, xt)]
    posterior = adaptation.fit(
        adaptation.Observations(xs, ys, xt, xs.shape[1:], classes, *zeros, np.arange(len(xt))), open_set=False
    )
    return Task(Inputs(xs, ys, xt), learner_on(xs, classes=classes, **settings), classes, posterior=posterior)


@contextlib.contextmanager
def serve(respond):
    """An HTTP server on loopback that calls `respond(handler)`. Yields its address."""
    methods = {f"do_{verb}": functools.partialmethod(respond) for verb in ("GET", "HEAD", "POST")}
    handler = type("Handler", (http.server.BaseHTTPRequestHandler,), {**methods, "log_message": lambda *_: None})
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.02}, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def reply(handler, body, status=200, length=None):
    handler.send_response(status)
    handler.send_header("Content-Length", str(len(body) if length is None else length))
    handler.end_headers()
    handler.wfile.write(body)


def predictions(run_dir):
    return {row["path"]: row for row in files.read_csv(run_dir / "predictions.csv")}


def fill_in(table, to, count=None, label=lambda path: Path(path).parent.name):
    """Plays the user: labels the first rows of a table by their folders, and saves it. Returns those paths."""
    paths = [row["path"] for row in files.read_csv(table)]
    files.write_csv(to, ("path", "label"), [(path, label(path) if path in paths[:count] else "") for path in paths])
    return paths[:count]


def snapshot(folder):
    return {path.relative_to(folder).as_posix(): files.sha256(path) for path in folder.rglob("*") if path.is_file()}


def messages(screen):
    """Its lines, without the clocks that a slow machine shows."""
    return [line for line in screen.splitlines() if line and not re.search(r"\[\d\d:\d\d\]$", line)]
