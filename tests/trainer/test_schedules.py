import math
import struct

import numpy as np
import pytest
import xxhash

import timlet
from tests.support import small_network
from timlet import TimletError
from timlet.trainer import ConstantSchedule, CosineSchedule, ExponentialSchedule, ReduceOnPlateau, StepSchedule
from timlet.trainer.schedules import Wait

RATE, PER_EPOCH, EPOCHS = 0.3, 7, 20


def warm(s, optimizer, steps):
    return s.LinearLR(optimizer, 1 / steps, total_iters=steps - 1)


# Ours, PyTorch's, and how many of our steps pass between two of its.
CASES = [
    (StepSchedule(3, factor=0.5), lambda s, o: s.StepLR(o, 3, 0.5), PER_EPOCH),
    (StepSchedule(at=[11, 4]), lambda s, o: s.MultiStepLR(o, [4, 11]), PER_EPOCH),
    (ExponentialSchedule(0.9), lambda s, o: s.ExponentialLR(o, 0.9), PER_EPOCH),
    (ExponentialSchedule(0.99, unit="steps"), lambda s, o: s.ExponentialLR(o, 0.99), 1),
    (CosineSchedule(final_rate=0.01), lambda s, o: s.CosineAnnealingLR(o, 140, 0.01), 1),
    (ConstantSchedule(warmup=2), lambda s, o: warm(s, o, 14), 1),
    (
        StepSchedule(10, warmup=25, unit="steps"),
        lambda s, o: s.ChainedScheduler([warm(s, o, 25), s.StepLR(o, 10)]),
        1,
    ),
    (
        CosineSchedule(warmup=3),
        lambda s, o: s.SequentialLR(o, [warm(s, o, 21), s.CosineAnnealingLR(o, 119)], [21]),
        1,
    ),
]


def torch_optimizer(torch):
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], RATE)
    optimizer.step()
    return optimizer


@pytest.mark.parametrize(("ours", "theirs", "period"), CASES, ids=[repr(case[0]) for case in CASES])
def test_schedules_follow_pytorch(twin, ours, theirs, period):
    optimizer = torch_optimizer(twin.torch)
    scheduler, curve = theirs(twin.torch.optim.lr_scheduler, optimizer), ours.curve(RATE, PER_EPOCH, EPOCHS)
    for step in range(PER_EPOCH * EPOCHS):
        assert curve(step) == pytest.approx(optimizer.param_groups[0]["lr"], rel=1e-9, abs=0)
        if (step + 1) % period == 0:
            optimizer.step()
            scheduler.step()


@pytest.mark.parametrize("mode", ["min", "max"])
@pytest.mark.parametrize(
    "rule", [ReduceOnPlateau(0.5, 2), ReduceOnPlateau(0.3, 0, 0.05, 2), ReduceOnPlateau(0.1, 1, 0, 0, 0.002)], ids=repr
)
def test_plateaus_follow_pytorch(twin, rule, mode):
    optimizer, sign = torch_optimizer(twin.torch), 1 if mode == "min" else -1
    keys = rule.factor, rule.patience, rule.threshold, "rel", rule.cooldown, rule.min_learning_rate, 0
    scheduler = twin.torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, mode, *keys)
    wait, scale = Wait(), 1.0
    for score in 3 + np.random.default_rng(0).normal(-0.02 * sign, 0.1, 60).cumsum():
        scheduler.step(score)
        scale = rule.next_scale(wait, sign * score, scale, RATE)
        assert RATE * scale == pytest.approx(optimizer.param_groups[0]["lr"], rel=1e-9, abs=0)
    assert scale < 0.1


def test_the_rates_have_the_same_bits_on_every_system():
    rates = [case[0].curve(RATE, PER_EPOCH, EPOCHS)(step) for case in CASES for step in range(150)]
    assert xxhash.xxh3_64_hexdigest(struct.pack(f"<{len(rates)}d", *rates)) == "b8d6a25a3a0bd5c8"


def test_a_cosine_stays_at_its_end():
    curve = CosineSchedule(10, 0.01, unit="steps").curve(RATE, 0, 0)
    assert curve(5) == pytest.approx(0.01 + 0.29 * (1 + math.cos(math.pi / 2)) / 2, rel=1e-15)
    assert curve(10) == curve(10**9) == 0.01


def test_fit_takes_each_step_at_its_rate(digits):
    network, by_hand = (small_network(scaling=None) for _ in range(2))
    trainer = timlet.Trainer(network, timlet.SGD(0.02), 2000, schedule=CosineSchedule())
    history = trainer.fit(*digits.train, epochs=6).history  # an epoch is one step on all the samples
    for epoch in history:
        assert epoch.learning_rate == pytest.approx(0.01 * (1 + math.cos(math.pi * (epoch.step - 1) / 6)))
        timlet.Trainer(by_hand, timlet.SGD(epoch.learning_rate), 2000).step(*digits.train)
    for name, values in trainer.network.parameters.items():
        np.testing.assert_allclose(values, by_hand.parameters[name], atol=1e-5)


def test_a_loop_of_ones_own_follows_a_schedule_of_steps(digits):
    def trainer_with(schedule):
        return timlet.Trainer(small_network(), timlet.SGD(0.01), schedule=schedule)

    trainer = trainer_with(StepSchedule(2, factor=1e-30, unit="steps"))
    costs = [trainer.step(*digits.test) for _ in range(4)]
    assert costs[0] != costs[1] != costs[2] == costs[3]
    assert timlet.Trainer.load(trainer.save("saved")).learning_rate == pytest.approx(1e-62, abs=0)
    for schedule in (StepSchedule(2), CosineSchedule(unit="steps")):
        with pytest.raises(TimletError, match="the schedule counts epochs"):
            trainer_with(schedule).step(*digits.test)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"schedule": "cosin"}, "schedule: unknown type 'cosin'; did you mean 'cosine'"),
        ({"schedule": "step"}, "either `every` or `at`"),
        ({"schedule": {"type": "exponential", "factor": 2}}, "factor must be a number above 0, up to 1"),
        ({"schedule": CosineSchedule}, "call it"),
        ({"early_stopping": {"patients": 3}}, "early_stopping: unknown key 'patients'; did you mean 'patience'"),
        ({"early_stopping": 3}, "early_stopping: expected a table"),
        ({"monitor": "test_accuracy"}, 'monitor must be "validation_cost" or'),
        ({"callbacks": [3]}, "subclass of timlet.Callback"),
        ({"callbacks": ["absent"]}, "unknown type 'absent'.*import its module"),
        ({"frozen": ["conv"]}, "frozen: 'conv' matches no layer; did you mean 'conv1'"),
        ({"shards": 0}, "shards must be a whole number from 1"),
    ],
)
def test_bad_settings_are_explained(keys, message):
    with pytest.raises(TimletError, match=message):
        timlet.Trainer(small_network(), timlet.SGD(), **keys)
