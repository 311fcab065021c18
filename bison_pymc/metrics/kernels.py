"""Numba kernels on stacks of non-negative weight matrices, shaped (network, node, node).

The same kernels serve posterior draws and PyTensor Ops. They never raise: a matrix that is not finite
gives NaN, which a sampler treats as a rejected step.
"""

import numba
import numpy as np

kernel = numba.njit(cache=True, nogil=True, error_model="numpy")
_summing_kernel = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})

_TOLERANCE = 1e-10
_LANCZOS_STEPS = 64
_TIED = 1 + 1e-13
_ONE_EDGE = 2**32


@kernel
def gather(weights: np.ndarray, slots: np.ndarray) -> np.ndarray:
    """Spread (draw, edge) weights into matrices; a negative slot is a pair with no edge."""
    out = np.empty((len(weights), *slots.shape))
    for d in range(len(weights)):
        for i in range(len(slots)):
            for j in range(len(slots)):
                slot = slots[i, j]
                out[d, i, j] = weights[d, np.uintp(slot)] if slot >= 0 else 0.0
    return out


@kernel
def _components(w: np.ndarray) -> list[np.ndarray]:
    """List the nodes of each weakly connected component of two or more."""
    n = len(w)
    found, queue = np.zeros(n, np.bool_), np.empty(n, np.intp)
    components = []
    size = 0
    for root in range(n):
        if found[root]:
            continue
        start = head = size
        found[root], queue[size] = True, root
        size += 1
        while head < size < n:
            i = queue[head]
            head += 1
            for j in range(n):
                if not found[j] and (w[i, j] != 0 or w[j, i] != 0):
                    found[j], queue[size] = True, j
                    size += 1
        if size > start + 1:
            components.append(queue[start:size] if size - start < n else np.arange(n))
    return components


@kernel
def _restrict(w: np.ndarray, nodes: np.ndarray) -> np.ndarray:
    if len(nodes) == len(w):
        return w
    part = np.empty((len(nodes), len(nodes)))
    for a, i in enumerate(nodes):
        for b, j in enumerate(nodes):
            part[a, b] = w[i, j]
    return part


@_summing_kernel
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@kernel
def _ritz_vector(diagonal: np.ndarray, off: np.ndarray, above: float) -> tuple[np.ndarray, float]:
    """Find a tridiagonal matrix's leading eigenpair by Newton's method, from a value `above` it."""
    k = len(diagonal)
    for _ in range(200):
        pivot, slope, total = 1.0, 0.0, 0.0
        for i in range(k):
            coupling = off[i - 1] ** 2 / pivot if i else 0.0
            slope = 1 + coupling * slope / pivot
            pivot = above - diagonal[i] - coupling
            total += slope / pivot
        if not 0 < total < 1e15 / above:
            break
        above -= 1 / total
    vector = np.ones(k)
    for i in range(k - 1, 0, -1):
        beyond = off[i] * vector[i + 1] if i + 1 < k else 0.0
        vector[i - 1] = ((above - diagonal[i]) * vector[i] - beyond) / off[i - 1]
    return vector, above


@kernel
def _lanczos(w: np.ndarray) -> np.ndarray:
    """Estimate a symmetric matrix's leading vector, quickly even where communities slow power iteration."""
    n = len(w)
    steps = min(n, _LANCZOS_STEPS)
    basis, diagonal, off = np.empty((steps, n)), np.empty(steps), np.empty(steps)
    basis[0] = 1 / np.sqrt(n)
    new, ritz, value, bound, check, k = np.empty(n), np.ones(1), 0.0, 0.0, 8, 0
    for k in range(steps):
        np.dot(w, basis[k], new)
        diagonal[k] = _dot(new, basis[k])
        previous = off[k - 1] if k else 0.0
        for i in range(n):
            new[i] -= diagonal[k] * basis[k, i] + previous * basis[max(k - 1, 0), i]
        off[k] = np.sqrt(_dot(new, new))
        bound = max(bound, diagonal[k] + off[k] + previous)
        finished = k + 1 == steps or not off[k] > _TOLERANCE * bound
        if finished or k == check:
            ritz, value = _ritz_vector(diagonal[: k + 1], off, bound * 1.001)
            error = off[k] / (value * np.sqrt(_dot(ritz, ritz)))
            if finished or not error > 0.3 * _TOLERANCE:
                break
            # The error falls at least geometrically, which says roughly when to look again.
            remaining = k * np.log(_TOLERANCE / error) / np.log(min(error, 0.5))
            check += 1 + int(min(max(0.7 * remaining, 0.0), 6.0))
        for i in range(n):
            basis[k + 1, i] = new[i] / off[k]
    x = np.abs(ritz @ basis[: k + 1])
    return x if 0 < x.sum() < np.inf else np.ones(n)


@kernel
def _iterate(x: np.ndarray, w: np.ndarray, steps: int) -> float:
    """Run power iteration on x in place, and return the eigenvalue, or 0 if x has not settled."""
    new = np.empty(len(x))
    for _ in range(steps):
        np.dot(x, w, new)
        top = change = 0.0
        for value in new:
            top = max(top, value)
        if top == 0:
            return 0.0
        for i in range(len(x)):
            change = max(change, abs(new[i] / top - x[i]))
            x[i] = new[i] / top
        if change < _TOLERANCE:
            return top
    return 0.0


@kernel
def _perron(w: np.ndarray, symmetric: bool) -> tuple[np.ndarray, float]:
    n = len(w)
    x = _lanczos(w) if symmetric else np.ones(n)
    x /= x.max()
    value = _iterate(x, w, 30 + n)
    if value > 0:
        return x, value
    # The shift ends the oscillation of bipartite graphs; each squaring doubles the steps taken.
    power = w / w.max() + np.eye(n)
    x[:] = 1
    for _ in range(64):
        power = power @ power
        power /= power.max()
        if _iterate(x, power, 2) > 0:
            break
    return x, (x @ w).sum() / x.sum()


@kernel
def perron(w: np.ndarray, symmetric: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Solve x·w = λx within each component; return x, with maximum 1, and each node's λ."""
    w = np.ascontiguousarray(w)
    vectors, values = np.zeros(w.shape[:2]), np.zeros(w.shape[:2])
    for d in range(len(w)):
        for nodes in _components(w[d]):
            x, value = _perron(_restrict(w[d], nodes), symmetric.item())
            for a, i in enumerate(nodes):
                vectors[d, i], values[d, i] = x[a] if np.isfinite(value) else np.nan, value
    return vectors, values


@kernel
def _solve(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    try:
        return np.linalg.solve(a, b)
    except Exception:  # numba can catch nothing narrower
        return np.full(len(b), np.nan)


@kernel
def perron_pullback(
    w: np.ndarray, vectors: np.ndarray, values: np.ndarray, d_vectors: np.ndarray, d_values: np.ndarray
) -> np.ndarray:
    """Carry gradients of `perron`'s results back to the weights."""
    w = np.ascontiguousarray(w)
    out = np.zeros(w.shape)
    for d in range(len(w)):
        for nodes in _components(w[d]):
            x, target = vectors[d][nodes], d_vectors[d][nodes]
            # The largest entry stays 1, so its place in the linear system goes to the change in λ.
            top = x.argmax()
            system = -_restrict(w[d], nodes)
            for a, i in enumerate(nodes):
                system[a, a] += values[d, i]
            for a in range(len(nodes)):
                system[top, a] = x[a]
            target[top] = d_values[d][nodes].sum()
            solved = _solve(system, target)
            for a, i in enumerate(nodes):
                for b, j in enumerate(nodes):
                    out[d, i, j] = x[a] * solved[b]
    return out


@kernel
def walk_sums(w: np.ndarray, start: np.ndarray) -> np.ndarray:
    """Return (I + w + w² + ...)·start."""
    out = np.empty(start.shape)
    for d in range(len(w)):
        x = _solve(np.eye(w.shape[1]) - w[d], start[d].copy())
        for i in range(len(x)):
            out[d, i] = x[i]
    return out


@numba.njit(inline="always")
def _relax(paths: np.ndarray, start: int, stop: int, a: int, b: int, c: int, d: int, via: np.ndarray) -> None:
    """Shorten the paths from some rows by way of four nodes; four at a time saves most of the stores."""
    for j in range(paths.shape[1]):
        via[0, j], via[1, j], via[2, j], via[3, j] = paths[a, j], paths[b, j], paths[c, j], paths[d, j]
    for i in range(np.uintp(start), np.uintp(stop)):
        to_a, to_b, to_c, to_d = paths[i, a], paths[i, b], paths[i, c], paths[i, d]
        for j in range(paths.shape[1]):
            first = _least(to_a + via[0, j], to_b + via[1, j])
            second = _least(to_c + via[2, j], to_d + via[3, j])
            paths[i, j] = _least(_least(first, second), paths[i, j])


@numba.njit(inline="always")
def _least(a: float, b: float) -> float:
    """Unlike ``min``, this compiles to one vector instruction."""
    return a if a < b else b


@kernel
def distances(w: np.ndarray) -> np.ndarray:
    """Return shortest path lengths (Floyd-Warshall), an edge being 1/weight long; 0 if there is no path."""
    n = w.shape[1]
    out = np.empty(w.shape)
    # Padding to whole vector registers leaves the inner loop no scalar remainder.
    size = (n + 3) // 4 * 4
    paths, via = np.full((size, size), np.inf), np.empty((4, size))
    for d in range(len(w)):
        for i in range(n):
            for j in range(n):
                paths[i, j] = 1 / abs(w[d, i, j])
            paths[i, i] = 0
        for k in range(0, n, 4):
            for pivot in range(k, k + 4):
                _relax(paths, k, k + 4, pivot, pivot, pivot, pivot, via)
            _relax(paths, 0, n, k, k + 1, k + 2, k + 3, via)
        for i in range(n):
            for j in range(n):
                out[d, i, j] = 0.0 if paths[i, j] == np.inf else paths[i, j]
    return out


@kernel
def _rank(distance: np.ndarray, order: np.ndarray) -> None:
    """Order nodes by distance. Counting has no branches, so it beats a sort, and adds only O(n³) in all."""
    order[:] = len(order)
    for i in range(len(order)):
        nearer, own = 0, distance[i]
        for j in range(len(order)):
            nearer += distance[j] < own
        while order[nearer] < len(order):
            nearer += 1
        order[nearer] = i


@numba.njit(inline="always")
def _last_steps(arrivals: np.ndarray, distance: np.ndarray, order: np.ndarray, steps: np.ndarray) -> int:
    """List the edges that lie on shortest paths from one source, nearest tip first; return their number."""
    n, count = len(order), 0
    for j in order[1:]:
        limit = distance[j] * _TIED
        if not limit < np.inf:
            break
        # One vectorised sum counts the edges into j that qualify and, if there is only one, names it.
        code = 0
        for i in range(n):
            code += _ONE_EDGE + i if distance[i] + arrivals[j, i] <= limit else 0
        for i in range(code - _ONE_EDGE, code - _ONE_EDGE + 1) if code < 2 * _ONE_EDGE else range(n):
            if code and distance[i] + arrivals[j, i] <= limit and distance[i] <= distance[j]:
                steps[count, 0], steps[count, 1] = i, j
                count += 1
    return count


@kernel
def path_flows(w: np.ndarray, paths: np.ndarray, demand: np.ndarray) -> np.ndarray:
    """Send demand[s, t] along the shortest paths from s to t, shared among ties; return each edge's load.

    This is Brandes's accumulation. It gives betweenness, and the gradient of `distances`.
    """
    n = w.shape[1]
    out = np.zeros(w.shape)
    distance, routes, beyond = np.empty(n), np.empty(n), np.empty(n)
    arrivals, order, steps = np.empty((n, n)), np.empty(n, np.uintp), np.empty((n * n, 2), np.uintp)
    for d in range(len(w)):
        for i in range(n):
            for j in range(n):
                arrivals[j, i] = 1 / abs(w[d, i, j])
        for source in range(n):
            for j in range(n):
                distance[j] = paths[d, source, j] if paths[d, source, j] > 0 else np.inf
                routes[j], beyond[j] = 0, 0
            distance[source], routes[source] = 0, 1
            _rank(distance, order)
            count = _last_steps(arrivals, distance, order, steps)
            for step in range(count):
                routes[steps[step, 1]] += routes[steps[step, 0]]
            for step in range(count - 1, -1, -1):
                tail, tip = steps[step, 0], steps[step, 1]
                load = routes[tail] / max(routes[tip], 1.0) * (demand[d, source, tip] + beyond[tip])
                out[d, tail, tip] += load
                beyond[tail] += load
    return out
