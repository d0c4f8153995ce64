"""Labelled windows, to train and to test on."""
