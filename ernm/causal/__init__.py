"""Causal effects of treatments and peers, the models to compare with, and simulation studies."""

from ernm.causal.imputation import effects
from ernm.causal.interventions import Policies, policy
from ernm.causal.process import Trajectory, evolve
from ernm.causal.results import Effects

__all__ = ["Effects", "Policies", "Trajectory", "effects", "evolve", "policy"]
