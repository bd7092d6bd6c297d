"""Times the live page in Chromium: from the command to the first image, and from a key to the next image.

python -m benchmarks.labelling <folder> [--images=20000] [--classes=31] [--answers=60]

The run is made once in that folder, from drawn pictures and a tiny backbone. Its posterior is then replaced by one on
wide Gaussian features, which is as large as a real backbone's.
"""

import argparse
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from PIL import Image
from selenium import webdriver

import da_keras
from da_keras import adaptation
from da_keras.store.directory import RunDirectory
from da_keras.store.stored_target import StoredTarget

_WIDTHS, _SOURCE, _SIDE = (512, 512), 20, 256
# Presses a key, unless it is empty, and reports the milliseconds until the next image has been painted.
_PRESS = """
const [key, done] = arguments, start = performance.now();
if (key) document.body.dispatchEvent(new KeyboardEvent("keydown", { key, bubbles: true }));
const wait = () => (document.body.ariaBusy === "true" ? requestAnimationFrame(wait) : setTimeout(() => done(performance.now() - start)));
requestAnimationFrame(wait);
"""  # noqa: E501


def make_run(root: Path, images: int, classes: int) -> None:
    rng = np.random.default_rng(0)
    folders = [root / "source" / f"class {c}" for c in range(classes) for _ in range(2)] + [root / "target"] * images
    for number, folder in enumerate(folders):
        folder.mkdir(parents=True, exist_ok=True)
        blocks = Image.fromarray(rng.integers(0, 256, (8, 8, 3), np.uint8))
        blocks.resize((_SIDE, _SIDE), Image.Resampling.NEAREST).save(folder / f"{number}.jpg")
    tiny = {"backbone": "small_cnn", "image_size": 16, "finetune": False, "steps": 5, "export": "", "report": False}
    da_keras.adapt(root / "source", root / "target", root / "run", **tiny)
    run = RunDirectory(root / "run")
    scenes, labels = StoredTarget(run).observations.scenes, np.arange(classes * _SOURCE) % classes
    centres = rng.normal(size=(classes, sum(_WIDTHS)))
    source, target = (
        rng.normal(centres[y], 5).astype(np.float32) for y in (labels, rng.integers(0, classes, len(scenes)))
    )
    domains = np.zeros(len(source), int), np.zeros(len(target), int)
    seen = adaptation.Observations(source, labels, target, _WIDTHS, classes, *domains, scenes)
    adaptation.fit(seen).save(run.posterior)
    shutil.copyfile(run.annotations, root / "first.jsonl")


def measure(root: Path, answers: int, browser: webdriver.Chrome) -> None:
    shutil.copyfile(root / "first.jsonl", RunDirectory(root / "run").annotations)
    start = time.perf_counter()
    command = [sys.executable, "-m", "da_keras.label", f"--run_dir={root / 'run'}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            browser.get(next(iter(server.stdout or ())))
            browser.execute_async_script(_PRESS, "")
            print(f"From the command to the first image: {time.perf_counter() - start:.1f} s")
            for part, count in (("teach", answers), ("measure", 40)):
                times = []
                for number in range(count):
                    browser.execute_script(f"document.getElementById('to-{part}').click()")
                    browser.execute_async_script(_PRESS, "")
                    times.append(browser.execute_async_script(_PRESS, "2" if number % 4 == 0 else "1"))
                median, slow = np.percentile(times, (50, 95))
                print(
                    f"From an answer to the next image, {part}: median {median:.0f} ms, 95th percentile {slow:.0f} ms"
                )
        finally:
            server.terminate()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    for name, default in (("images", 20_000), ("classes", 31), ("answers", 60)):
        parser.add_argument(f"--{name}", type=int, default=default)
    arguments = parser.parse_args()
    root = arguments.folder / f"{arguments.images}x{arguments.classes}"
    if not (root / "first.jsonl").exists():
        make_run(root, arguments.images, arguments.classes)
    options = webdriver.ChromeOptions()
    options.binary_location = shutil.which("chromium") or ""
    flags = [
        "headless=new",
        "disable-gpu",
        "window-size=1280,800",
        "host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]
    for flag in flags + ["no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as browser:
        measure(root, arguments.answers, browser)


if __name__ == "__main__":
    main()
