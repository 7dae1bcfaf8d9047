"""What firmware needs to decide as `predict` does: the heads' thresholds, and an auto-encoder's anomaly score."""

from collections.abc import Iterator

from timlet.codec.targets.classes import YesOrNo
from timlet.deploy.c.calls import prefixes_of
from timlet.deploy.c.exports import Export, function, suffixes
from timlet.deploy.c.floats.scores import score_of, scored_heads
from timlet.deploy.c.program import Program
from timlet.deploy.c_text import literal, string


def decisions(program: Program, name: str) -> Iterator[Export]:
    network = program.network
    scored, prefixes = scored_heads(network), prefixes_of(network)
    for head, suffix in zip(network.heads, suffixes(list(network.heads)), strict=True):
        target, macro = network.storage.target(head), f"{name}_threshold{suffix}".upper()
        threshold = getattr(target, "threshold", None)
        if isinstance(target, YesOrNo):
            value = literal(0.5 if threshold is None else threshold)
            yield Export(f"/* An output above this says yes. */\n#define {macro} {value}")
            no, yes = (string(label) for label in target.no_and_yes)
            lines = [f"#define {(name + word + suffix).upper()} {text}" for word, text in (("_no", no), ("_yes", yes))]
            yield Export("\n".join(["/* What `predict` calls the two answers */", *lines]))
        if head in scored:
            comment = "The anomaly score of the last sample that gave outputs."
            yield function(comment, f"float {name}_score{suffix}(void)", f"return {score_of(prefixes[head])};")
        if head in scored and threshold is not None:
            yield Export(f"/* A score up to this is normal. */\n#define {macro} {literal(threshold)}")
