import shutil

import pytest

from tests.support import small_trainer

pytest.importorskip("tensorboardX", reason="the extra `tensorboard` is not installed")
loading = pytest.importorskip("tensorboard.backend.event_processing.event_accumulator", reason="it needs TensorBoard")


def test_a_resume_doubles_no_step(digits):
    small_trainer("run").fit(digits, epochs=3, save_every=13, keep_last="all", tensorboard=True)
    shutil.rmtree("run/step-00000039")  # as after a kill: the events are ahead of the checkpoints
    history = small_trainer("run").fit(digits, epochs=4, tensorboard=True).history
    events = loading.EventAccumulator("run/tensorboard", purge_orphaned_data=False).Reload()
    for tag, column in (("cost/train", "train_cost"), ("accuracy/validation", "validation_accuracy")):
        assert [event.step for event in events.Scalars(tag)] == [13, 26, 39, 52]
        assert [event.value for event in events.Scalars(tag)] == pytest.approx([getattr(e, column) for e in history])
