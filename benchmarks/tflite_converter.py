"""The peer of benchmarks.calibration: python tflite_converter.py MODEL SAMPLES.npz OUT.tflite

It runs in an environment that has TensorFlow, and prints the CPU seconds from reading the model to writing the file.
"""

import sys
import time
from pathlib import Path

import keras
import numpy as np
import tensorflow as tf


def main(model, samples, out):
    x = np.load(samples)["calibration"]
    start = time.process_time()
    converter = tf.lite.TFLiteConverter.from_keras_model(keras.models.load_model(model, compile=False))
    converter.optimizations = [tf.lite.Optimize.DEFAULT]
    converter.representative_dataset = lambda: ([sample[None]] for sample in x)
    converter.target_spec.supported_ops = [tf.lite.OpsSet.TFLITE_BUILTINS_INT8]
    converter.inference_input_type = converter.inference_output_type = tf.int8
    Path(out).write_bytes(converter.convert())
    print(time.process_time() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
