"""The rules that both sides train under: the same held-out images, and checks after the same steps.

Run as a program, this is torch2pb's command line under those rules.
"""

import sys
from unittest import mock

from torch2pb.cli import main
from torch_models.training import loop, planning

HELD_OUT = 0.1
CHECKS = [round(10 * 1.15**number) for number in range(100)]  # each after 15% more steps than the last


def split(images):
    """The images to train on, and those to validate on, whatever a run's seed."""
    return images.split(HELD_OUT, seed=0)


def next_check(steps, _epoch, history, _stop_at):
    done = history[-1].step if history else 0
    return min(next(check for check in CHECKS if check > done), steps.stop)


if __name__ == "__main__":
    with (
        mock.patch.object(loop, "next_measurement", next_check),
        mock.patch.object(planning, "_split", lambda images, *_: split(images)),
    ):
        sys.exit(main())
