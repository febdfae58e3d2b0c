"""`torch2pb demo`: the whole path, on captchas that it draws itself."""

from __future__ import annotations

import shutil
from pathlib import Path

import tf_runtime
import torch2pb
from tf_runtime.child import TensorFlow
from tf_runtime.errors import say
from torch2pb_host import storage
from torch_models.data.captchas.generating import generate_captchas

_MARKER = ".torch2pb-demo"
CAPTCHAS, TARGET = 20_000, 0.99


def demo(out: Path) -> None:
    captchas, fresh, run, bundle = _cleared(out, ["captchas", "fresh", "run", "bundle"])
    say(f"1. torch2pb data generate --out {captchas} --count {CAPTCHAS} --seed 0")
    generate_captchas(captchas, CAPTCHAS)
    generate_captchas(fresh, 5, seed=1)
    say(f"2. torch2pb train captcha28 --data {captchas} --out {run} --stop-at {TARGET}")
    say(torch2pb.train("captcha28", run, data=captchas, stop_at=TARGET).outcome())
    say(f"3. torch2pb convert {run} --out {bundle}")
    say(str(torch2pb.convert(run, out=bundle)))
    say(f"4. torch2pb predict {bundle} {fresh}/*")
    images = sorted(fresh.iterdir())
    with TensorFlow() as tensorflow:
        for image, prediction in zip(images, tf_runtime.load(bundle, child=tensorflow).predict(images), strict=True):
            say(f"{image}  {prediction}")
    say(f"Each file's name ends in its true digit. {bundle / 'report.html'} has the proof, and a client to paste.")


def _cleared(out: Path, names: list[str]) -> list[Path]:
    """The folders of `out` to write. Only an earlier demo's are removed."""
    if not (out / _MARKER).exists():
        storage.require_free(out)
    out.mkdir(parents=True, exist_ok=True)
    (out / _MARKER).touch()
    for name in names:
        shutil.rmtree(out / name, ignore_errors=True)
    return [out / name for name in names]
