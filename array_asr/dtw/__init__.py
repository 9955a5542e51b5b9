"""Dynamic time warping of embedding sequences."""
