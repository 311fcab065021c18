"""Terms of triangles and shared partners."""

from dataclasses import replace
from typing import Any

import numpy as np
from numba import int64

from bison_pymc.common.arguments import require_choice
from ernm.engine.compiling import inline
from ernm.engine.graph import count_common, find_common, has_tie, neighbours
from ernm.engine.state import ChangeStatistic, State, TermData
from ernm.terms.arguments import geometric_weights, whole_numbers
from ernm.terms.base import Context, Term, register_term
from ernm.terms.node_changes import by_rewiring

# Whether a partner of the pair (i, j) is an in-neighbour of i, and of j, rather than an out-neighbour.
_PARTNER_TYPES = {"OTP": (0, 1), "ITP": (1, 0), "OSP": (0, 0), "ISP": (1, 1)}
_USE_TRIANGLE = "Use triangle."


@ChangeStatistic
def _triangle_change(state: State, term: TermData, i: int, j: int, present: int) -> None:
    transitive, cyclic, inward = term.options[0], term.options[1], state.inward
    count = transitive * state.n_partners
    if state.directed and transitive:
        count += count_common(state, i, j) + count_common(state, inward + i, inward + j)
    if state.directed and cyclic:
        count += count_common(state, inward + i, j)
    term.change[0] += count


@register_term
def triangle(context: Context) -> Term:
    """Count the triangles; in a directed network, the transitive and cyclic triples."""
    return Term(["triangle"], _triangle_change, options=(1, 1), favours="closure")


@register_term
def ttriple(context: Context) -> Term:
    """Count the transitive triples: i → j, j → k and i → k."""
    context.require(directed=True, otherwise=_USE_TRIANGLE)
    return Term(["ttriple"], _triangle_change, options=(1, 0), favours="closure")


@register_term
def ctriple(context: Context) -> Term:
    """Count the cyclic triples: i → j, j → k and k → i."""
    context.require(directed=True, otherwise=_USE_TRIANGLE)
    return Term(["ctriple"], _triangle_change, options=(0, 1))


@inline
def _shared(state: State, term: TermData, a: int, b: int, level: int) -> int:
    """Count the nodes in both rows, only those at `level` if it is not negative."""
    if level < 0:
        return count_common(state, a, b)
    count = 0
    for k in neighbours(state, a):
        count += has_tie(state, b, int64(k)) & (term.x[k] == level)
    return count


@inline
def _add_step(term: TermData, partners: int) -> None:
    for k in range(len(term.change)):
        term.change[k] += term.table[partners + 1, k] - term.table[partners, k]


@inline
def _add_own(term: TermData, partners: int) -> None:
    for k in range(len(term.change)):
        term.change[k] += term.table[partners, k]


@ChangeStatistic
def _undirected_esp_change(state: State, term: TermData, i: int, j: int, present: int) -> None:
    level = int64(term.x[i]) if term.x_row >= 0 else -1
    if level >= 0 and term.x[j] != level:
        return
    own = 0
    for place in range(state.n_partners):
        k = int64(state.partners[place])
        if level < 0 or term.x[k] == level:
            own += 1
            _add_step(term, _shared(state, term, k, i, level) - present)
            _add_step(term, _shared(state, term, k, j, level) - present)
    _add_own(term, own)


@ChangeStatistic
def _shared_partner_change(state: State, term: TermData, i: int, j: int, present: int) -> None:
    """Serve any type of partner, over tied pairs or over all pairs."""
    level = int64(term.x[i]) if term.x_row >= 0 else -1
    if level >= 0 and term.x[j] != level:
        return
    inward, tied_only, found = state.inward, term.options[2], state.scratch[0]
    if tied_only:
        _add_own(
            term, _shared(state, term, term.options[0] * inward + i, term.options[1] * inward + j, level)
        )
    # The tie may be the leg between a partner and either end of some pair.
    for leg in range(2):
        near_side, far_side = term.options[leg], term.options[1 - leg]
        near, partner = (j, i) if near_side else (i, j)
        row = (1 - far_side) * inward + partner
        count = find_common(state, row, leg * inward + near, found) if tied_only else state.degree[row]
        for place in range(count):
            far = int64(found[place] if tied_only else state.pool[state.start[row] + place])
            if far != near and (level < 0 or term.x[far] == level):
                shared = _shared(state, term, near_side * inward + near, far_side * inward + far, level)
                _add_step(term, shared - present)


def _partner_term(context: Context, labels: list[str], table: np.ndarray, kind: Any, tied_only: bool) -> Term:
    """Sum a function of each pair's shared partners. In the labels, {} stands for the partners' type."""
    directed = context.network.directed
    require_choice("type", kind, _PARTNER_TYPES)
    if kind != "OTP":
        context.require(directed=True, otherwise="Leave out type=.")
    return Term(
        [label.format(f".{kind}" if directed else "") for label in labels],
        _undirected_esp_change if tied_only and not directed else _shared_partner_change,
        options=(*_PARTNER_TYPES[kind], tied_only),
        table=table,
        favours="closure" if tied_only else "",
    )


@register_term
def esp(context: Context, d: Any, type: Any = "OTP") -> Term:
    """Count the ties whose ends share d partners."""
    wanted = whole_numbers(d, 0)
    table = np.arange(context.network.n)[:, None] == wanted
    return _partner_term(context, [f"esp{{}}{value}" for value in wanted], table, type, True)


@register_term
def gwesp(context: Context, decay: Any, fixed: Any = True, type: Any = "OTP", within: Any = None) -> Term:
    """Sum the ties' geometrically weighted shared partners, optionally within the levels of an attribute."""
    table = geometric_weights(decay, fixed, context.network.n)
    term = _partner_term(context, [f"gwesp{{}}.fixed.{decay:g}"], table, type, True)
    if within is None:
        return term
    name = context.attribute(within).name
    labels = [f"{term.labels[0]}.within.{name}"]
    return replace(term, labels=labels, attributes=(name, name), node_change=by_rewiring)


@register_term
def gwdsp(context: Context, decay: Any, fixed: Any = True, type: Any = "OTP") -> Term:
    """Sum the geometrically weighted shared partners of all pairs, tied or not."""
    table = geometric_weights(decay, fixed, context.network.n)
    return _partner_term(context, [f"gwdsp{{}}.fixed.{decay:g}"], table, type, False)
