"""Each module of commands, with the commands that it adds and their summaries. The help needs nothing else."""

AREAS = {
    "training": {
        "train": "train a recipe; the same command again resumes it",
        "resume": "continue a run, or any level-3 checkpoint into a new run",
    },
    "scoring": {
        "eval": "report accuracy, cost, per-class figures and the confusion matrix",
        "predict": "print each sample's likeliest class, or its outputs",
    },
    "reading": {
        "inspect": "show what a checkpoint or a recipe holds, and what looks wrong in it",
        "verify": "check a checkpoint, or all of a run's, for damage",
        "diff": "find the first difference between two checkpoints or runs",
        "runs": "list runs with their best scores, and the settings in which they differ",
        "report": "write one HTML page about a run, a checkpoint or a folder of runs",
    },
    "tracing": {
        "dump": "trace chosen samples into a level-3 checkpoint",
        "replay": "run a dump's step again, and name what goes wrong",
        "frames": "run a file of raw frames, timed and checked",
        "profile": "time each layer and pass of a step",
    },
    "exchange": {
        "import": "make a checkpoint of a Keras, ONNX, TFLite, PyTorch or Caffe model",
        "export": "write a checkpoint in another format",
    },
    "deploying": {
        "quantize": "make an int8 checkpoint, or pack a binary network at one bit a weight",
        "compare": "find where and why a device departs from a dump",
    },
    "sizing": {
        "size": "give the RAM and flash that a network needs as C",
    },
}

SUMMARIES = {name: summary for commands in AREAS.values() for name, summary in commands.items()}
