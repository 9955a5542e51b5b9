"""Labelled takes: manifests, word directories, UA-Speech, Kaldi and Lhotse data, lexicons and splits."""
