"""TFLite's flatbuffers, read and written with no TensorFlow."""
