"""The gatherings behind a table of dyads, which travel with it for the test of non-random association."""

import base64
import io
import json
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

ATTRIBUTE = "gatherings"


class Gatherings(NamedTuple):
    """Every sighting, as parallel arrays of codes.

    A unit is what one trial of the binary model stands for: a sampling period, or else a gathering. In a
    block, the same individuals were available throughout. `traits` has one row a unit.
    """

    ids: list[str]
    node: NDArray[np.integer]
    gathering: NDArray[np.integer]
    unit: NDArray[np.integer]
    block: NDArray[np.integer]
    traits: pd.DataFrame

    def attach(self, table: pd.DataFrame) -> None:
        """Store the sightings in the table's `attrs`, as one string: pandas copies a string at no cost."""
        coded = {name: pd.factorize(column) for name, column in self.traits.items()}
        header = {"ids": self.ids, "traits": {name: values.tolist() for name, (_, values) in coded.items()}}
        arrays = [self.node, self.gathering, self.unit, self.block, *(codes for codes, _ in coded.values())]
        # Differences between neighbours compress far better than the codes themselves.
        steps = [np.diff(array, prepend=0).astype(np.int32) for array in arrays]
        packed = io.BytesIO()
        np.savez_compressed(packed, np.frombuffer(json.dumps(header).encode(), np.uint8), *steps)
        table.attrs[ATTRIBUTE] = base64.b64encode(packed.getvalue()).decode()

    @classmethod
    def of(cls, table: pd.DataFrame) -> Self | None:
        """Recover the sightings of a table made by `from_gbi` or `from_groups`; None for any other."""
        if ATTRIBUTE not in table.attrs:
            return None
        with np.load(io.BytesIO(base64.b64decode(table.attrs[ATTRIBUTE])), allow_pickle=False) as packed:
            text, *steps = packed.values()
        header = json.loads(text.tobytes())
        node, gathering, unit, block, *codes = map(np.cumsum, steps)
        traits = {
            name: np.array(values)[column]
            for (name, values), column in zip(header["traits"].items(), codes, strict=True)
        }
        return cls(
            header["ids"], node, gathering, unit, block, pd.DataFrame(traits, index=range(unit.max() + 1))
        )
