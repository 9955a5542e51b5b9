"""The HMM engine: state graphs, Gaussian mixtures, Viterbi search, estimation and warps."""
