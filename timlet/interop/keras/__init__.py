"""Keras models, read with h5py alone."""
