"""From field records to tables of dyads."""

from bison_pymc.data.events import Bouts, from_events
from bison_pymc.data.gbi import from_gbi
from bison_pymc.data.groups import from_groups
from bison_pymc.data.matrix import from_matrix

__all__ = ["Bouts", "from_events", "from_gbi", "from_groups", "from_matrix"]
