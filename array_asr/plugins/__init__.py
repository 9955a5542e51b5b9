"""Users' functions and classifiers, named as MODULE:NAME: their discovery, and validated calls to them."""
