"""Beamformers and dereverberation on short-time spectra."""
