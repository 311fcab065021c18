"""Causal effects of treatments and peers, the models to compare with, and simulation studies."""
