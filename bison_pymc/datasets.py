"""Small real data sets, as tables. They come from networkx."""

from typing import NamedTuple

import pandas as pd


class NetworkTables(NamedTuple):
    """A network as a table of ties (`source`, `target`) and a table of nodes (`id`)."""

    edges: pd.DataFrame
    nodes: pd.DataFrame


def southern_women() -> pd.DataFrame:
    """Give the attendance of 18 women at 14 social events, as a group-by-individual table.

    From Davis, Gardner and Gardner (1941), *Deep South*.

    Returns
    -------
    pandas.DataFrame
        One row an event: its label in `event`, then a column of 0 and 1 for each woman.
    """
    import networkx as nx

    graph = nx.davis_southern_women_graph()
    women, events = graph.graph["top"], graph.graph["bottom"]
    attended = {woman: [int(graph.has_edge(woman, event)) for event in events] for woman in women}
    return pd.DataFrame({"event": events, **attended})


def karate_club() -> NetworkTables:
    """Give the 78 friendships among the 34 members of a karate club that later split.

    From Zachary (1977), Journal of Anthropological Research 33, 452-473.

    Returns
    -------
    NetworkTables
        `edges` has `contexts`, the number of settings in which two friends met. `nodes` has `club`, the
        side that each member joined. Members are numbered from 1, as in the paper.
    """
    import networkx as nx

    graph = nx.karate_club_graph()
    ties = [(str(a + 1), str(b + 1), contexts) for a, b, contexts in graph.edges(data="weight")]
    members = [(str(member + 1), club) for member, club in graph.nodes(data="club")]
    return NetworkTables(
        pd.DataFrame(ties, columns=["source", "target", "contexts"]),
        pd.DataFrame(members, columns=["id", "club"]),
    )


def florentine_families() -> NetworkTables:
    """Give the 20 marriage ties among 15 families of fifteenth-century Florence.

    From Breiger and Pattison (1986), Social Networks 8, 215-256. The Pucci, who had no such tie, are not
    in networkx's copy.
    """
    import networkx as nx

    graph = nx.florentine_families_graph()
    return NetworkTables(
        pd.DataFrame(list(graph.edges), columns=["source", "target"]), pd.DataFrame({"id": sorted(graph)})
    )
