"""Shares models between threads and forks, as a server does: `share_a_model.py BUNDLE IMAGES FORMAT...`.

It runs apart from the tests, since it puts TensorFlow in its own process. `tf_runtime` must be on the path.
"""

import multiprocessing
import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import tf_runtime

signal.alarm(100)  # a hang becomes a failure
bundle, folder, *formats = sys.argv[1:]
images = sorted(Path(folder).glob("*/*.png"))
child = tf_runtime.child.TensorFlow()
with ThreadPoolExecutor(4) as pool:
    models = list(pool.map(lambda name: tf_runtime.load(bundle, name), formats))
models.append(tf_runtime.load(bundle, child=child))
wanted = [prediction.probability for prediction in models[0].predict(images)]


def check(model, start, count=3, repeats=1):
    predictions = model.predict(images[start : start + count] * repeats)
    expected = wanted[start : start + count] * repeats
    assert len(predictions) == len(expected)
    assert all(abs(each.probability - value) < 1e-4 for each, value in zip(predictions, expected))


def check_in_threads(model):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda start: check(model, start, count=1 + start % 4), range(len(images))))
        list(pool.map(lambda start: check(model, start, repeats=100), range(2)))  # several batches


def keep_busy():
    while not done.is_set():
        for model in models:
            check(model, 0, repeats=20)


for model in models:
    check_in_threads(model)

done, pid = threading.Event(), child.pid
busy = threading.Thread(target=keep_busy)
busy.start()
fork = os.fork()  # in the middle of another thread's call
if fork == 0:
    signal.alarm(100)
    for model in [*models, tf_runtime.load(bundle)]:
        check(model, 5, repeats=100)
        check_in_threads(model)
    child.close()
    del models, model
    sys.exit(0)  # with all the clean-up of a normal exit
done.set()
busy.join()
assert os.waitpid(fork, 0)[1] == 0
assert child.pid == pid
for model in models:
    check(model, 7)

with multiprocessing.get_context("fork").Pool(1) as workers:
    workers.starmap(check, [(models[0], 1), (models[0], 2)])  # pickled
os.write(2, b"stderr is open")
