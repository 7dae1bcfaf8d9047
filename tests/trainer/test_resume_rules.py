"""The decision on a resume, as a table. No file is read and no network is built."""

import copy

import pytest

from timlet.trainer.resume_rules import OTHER_START, Asked, Saved, decide


def settings(rate=0.1, mean=0.0, named=False):
    scaled = {"scaling": {"mean": mean}}
    network = {"inputs": {"imu": scaled}, "heads": {"speed": {"target_scaling": mean}}} if named else scaled
    return {"network": network, "training": {"rate": rate}}


SAME = {
    "settings": settings(),
    "origin": "o",
    "data": "d",
    "samples": 10,
    "validation": "v",
    "epochs": 3,
    "numerics": 3,
}
DATA = "the training data is not the same"
RATE = "training.rate: 0.1 against 0.2"
COSINE = {"stretching_schedule": "cosine"}
NAMED = {"settings": settings(named=True)}

# What differs from SAME in the saved and in the asked, the outcome, and a part of each reason in order.
CASES = {
    "nothing": ({}, {}, "exact", []),
    "leave to change, unused": ({}, {"may_change_data": True, "may_change_settings": True}, "exact", []),
    "more epochs": ({}, {"epochs": 5}, "exact", []),
    "validation is gained": ({"validation": ""}, {}, "exact", []),
    "no data was seen yet": ({"data": "", "samples": 0}, {}, "exact", []),
    "other data": ({}, {"data": "e"}, "refused", [DATA]),
    "more data": ({}, {"data": "e", "samples": 1200}, "refused", ["with 10 samples against 1,200"]),
    "other validation": ({}, {"validation": "w"}, "refused", ["validation data is not the same"]),
    "validation is lost": ({}, {"validation": ""}, "refused", ["validation data is missing"]),
    "other data on purpose": ({}, {"data": "e", "may_change_data": True}, "differs", [DATA]),
    "other rate": ({}, {"settings": settings(0.2)}, "refused", [RATE]),
    "other rate on purpose": ({}, {"settings": settings(0.2), "may_change_settings": True}, "differs", ["becomes 0.2"]),
    "leave for the data alone": (
        {},
        {"settings": settings(0.2), "data": "e", "may_change_data": True},
        "refused",
        [RATE],
    ),
    "leave for the settings alone": ({}, {"data": "e", "may_change_settings": True}, "refused", [DATA]),
    "other scaling": ({}, {"settings": settings(mean=1.0)}, "refused", ["network.scaling.mean"]),
    "scaling follows the data": ({}, {"settings": settings(0.2, 1.0), "data": "e"}, "refused", [DATA, RATE]),
    "other named scaling": (NAMED, {"settings": settings(mean=1.0, named=True)}, "refused", ["imu", "speed"]),
    "named scaling follows": (NAMED, {"settings": settings(mean=1.0, named=True), "data": "e"}, "refused", [DATA]),
    "other start": ({}, {"origin": "p"}, "refused", [OTHER_START]),
    "other start, with leave": ({}, {"origin": "p", "may_change_settings": True}, "refused", [OTHER_START]),
    "other start follows the settings": ({}, {"origin": "p", "settings": settings(0.2)}, "refused", [RATE]),
    "any start": ({}, {"origin": ""}, "exact", []),
    "a schedule keeps its end": (COSINE, {}, "exact", []),
    "a schedule stretches": (COSINE, {"epochs": 5}, "differs", ["cosine schedule now ends at epoch 5, not 3"]),
    "a schedule had no end": (COSINE | {"epochs": None}, {}, "exact", []),
    "other numerics": ({"numerics": 2}, {}, "differs", ["numerics version 3 for 2"]),
    "torn callbacks": ({"is_torn": True}, {}, "differs", ["cut short the callbacks"]),
    "no step is left": (COSINE | {"numerics": 2, "is_torn": True}, {"epochs": 2, "has_steps_left": False}, "exact", []),
    "a refusal comes alone": ({"numerics": 2}, {"data": "e"}, "refused", [DATA]),
    "several differ": ({"numerics": 2}, {"data": "e", "may_change_data": True}, "differs", [DATA, "numerics"]),
}


@pytest.mark.parametrize(("saved", "asked", "outcome", "parts"), CASES.values(), ids=CASES)
def test_the_decision(saved, asked, outcome, parts):
    arguments = Saved(**SAME | saved), Asked(**SAME | asked)
    before = copy.deepcopy(arguments)
    decision = decide(*arguments)
    assert decision.outcome == outcome
    for part, reason in zip(parts, decision.reasons, strict=True):
        assert part in reason
    assert arguments == before
