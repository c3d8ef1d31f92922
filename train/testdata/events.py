"""Checks that TensorBoard finds only the last run's scalars in a folder."""

import sys

from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

events = EventAccumulator(sys.argv[1]).Reload()
assert sorted(events.Tags()["scalars"]) == ["loss/train", "loss/val"], events.Tags()
found = [(e.step, e.value) for e in events.Scalars("loss/val")]
assert found == [(1, 0.5), (2, 2.0), (3, 0.25)], found
