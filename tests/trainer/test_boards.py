import shutil
from pathlib import Path

import pytest

import timlet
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


def test_a_tensorboard_that_is_running_follows_a_run_that_goes_another_way(digits):
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

    def shown(reader):
        return [(event.step, event.tensor_proto.float_val[0]) for event in reader.Reload().Tensors("cost/train")]

    def expected(result):
        return [(epoch.step, pytest.approx(epoch.train_cost)) for epoch in result.history]

    first = small_trainer("run").fit(digits, epochs=3, save_every=13, tensorboard=True)
    running = EventAccumulator("run/tensorboard", tensor_size_guidance={"scalars": 0})
    assert shown(running) == expected(first)
    (file,) = Path("run/tensorboard").iterdir()
    before = file.read_bytes()
    for step in (26, 39):
        shutil.rmtree(f"run/step-{step:08d}")
    second = timlet.resume("run", changes={"batch_size": 70}, epochs=4, tensorboard=True)
    assert shown(running) == expected(second)
    assert file.read_bytes().startswith(before)

    file.write_bytes(file.read_bytes()[:-9])  # as after a power cut
    third = timlet.resume("run", epochs=5, tensorboard=True)
    assert shown(EventAccumulator("run/tensorboard", tensor_size_guidance={"scalars": 0})) == expected(third)
