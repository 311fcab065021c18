"""Edge models: observation models crossed with edge structures."""

from bison_pymc.edges.fit import EdgeFit
from bison_pymc.edges.models import EdgeModel
from bison_pymc.edges.observations import BinaryModel, CountModel, DurationModel
from bison_pymc.edges.structures import Constant, Dynamic, EdgeStructure, Hierarchical, Independent, Mixture

__all__ = [
    "BinaryModel",
    "Constant",
    "CountModel",
    "DurationModel",
    "Dynamic",
    "EdgeFit",
    "EdgeModel",
    "EdgeStructure",
    "Hierarchical",
    "Independent",
    "Mixture",
]
