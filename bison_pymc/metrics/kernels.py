"""Numba kernels on stacks of non-negative weight matrices, shaped (network, node, node).

The same kernels serve posterior draws and PyTensor Ops. They never raise: a matrix that is not finite
gives NaN, which a sampler treats as a rejected step.
"""

import numba
import numpy as np

kernel = numba.njit(cache=True, nogil=True, error_model="numpy")
_summing_kernel = numba.njit(cache=True, nogil=True, error_model="numpy", fastmath={"reassoc", "contract"})

_TOLERANCE = 1e-11
_LANCZOS_STEPS = 64
_TIED = 1 + 1e-13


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
    new, ritz, value, bound, k = np.empty(n), np.ones(1), 0.0, 0.0, 0
    for k in range(steps):
        np.dot(w, basis[k], new)
        diagonal[k] = _dot(new, basis[k])
        previous = off[k - 1] if k else 0.0
        for i in range(n):
            new[i] -= diagonal[k] * basis[k, i] + previous * basis[max(k - 1, 0), i]
        off[k] = np.sqrt(_dot(new, new))
        bound = max(bound, diagonal[k] + off[k] + previous)
        finished = k + 1 == steps or not off[k] > _TOLERANCE * bound
        if finished or (k > 6 and k % 3 == 0):
            ritz, value = _ritz_vector(diagonal[: k + 1], off, bound * 1.001)
            if finished or off[k] < 0.1 * _TOLERANCE * value * np.sqrt(_dot(ritz, ritz)):
                break
        for i in range(n):
            basis[k + 1, i] = new[i] / off[k]
    x = np.abs(ritz @ basis[: k + 1])
    return x if 0 < x.sum() < np.inf else np.ones(n)


@kernel
def _iterate(x: np.ndarray, w: np.ndarray, steps: int) -> bool:
    """Run power iteration on x in place, and say whether it settled."""
    new = np.empty(len(x))
    for _ in range(steps):
        np.dot(x, w, new)
        top = change = 0.0
        for value in new:
            top = max(top, value)
        if top == 0:
            return False
        for i in range(len(x)):
            change = max(change, abs(new[i] / top - x[i]))
            x[i] = new[i] / top
        if change < _TOLERANCE:
            return True
    return False


@kernel
def _perron(w: np.ndarray, symmetric: bool) -> tuple[np.ndarray, float]:
    n = len(w)
    x = _lanczos(w) if symmetric else np.ones(n)
    x /= x.max()
    if not _iterate(x, w, 30 + n):
        # The shift ends the oscillation of bipartite graphs; each squaring doubles the steps taken.
        power = w / w.max() + np.eye(n)
        x[:] = 1
        for _ in range(64):
            power = power @ power
            power /= power.max()
            if _iterate(x, power, 2):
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


@kernel
def distances(w: np.ndarray) -> np.ndarray:
    """Return shortest path lengths, an edge being 1/weight long; 0 where there is no path."""
    n = w.shape[1]
    out = np.empty(w.shape)
    # Rows padded to whole vector registers leave Floyd-Warshall no scalar remainder.
    width = (n + 15) // 16 * 16
    paths, via = np.zeros((n, width)), np.empty(width)
    for d in range(len(w)):
        for i in range(n):
            for j in range(n):
                paths[i, j] = 1 / abs(w[d, i, j])
            paths[i, i] = 0
        for k in range(n):
            for j in range(width):
                via[j] = paths[k, j]
            for i in range(n):
                row, first = paths[i], paths[i, k]
                for j in range(width):
                    length = first + via[j]
                    row[j] = length if length < row[j] else row[j]
        for i in range(n):
            for j in range(n):
                out[d, i, j] = 0.0 if paths[i, j] == np.inf else paths[i, j]
    return out


@kernel
def _useful_edges(w: np.ndarray, paths: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """List, by tail, the edges that are themselves shortest paths; no other lies on one."""
    n = len(w)
    starts, heads, lengths = np.zeros(n + 1, np.uintp), np.empty(n * n, np.uintp), np.empty(n * n)
    count = 0
    for i in range(n):
        for j in range(n):
            heads[count], lengths[count] = j, 1 / abs(w[i, j])
            count += lengths[count] <= paths[i, j] * _TIED
        starts[i + 1] = count
    return starts, heads, lengths


@kernel
def _rank(distance: np.ndarray, order: np.ndarray) -> None:
    """Order nodes by distance. Counting has no branches, so it beats a sort, and adds only O(n³) in all."""
    order[:] = len(order)
    for i in range(len(order)):
        nearer = 0
        for j in range(len(order)):
            nearer += distance[j] < distance[i]
        while order[nearer] < len(order):
            nearer += 1
        order[nearer] = i


@kernel
def path_flows(w: np.ndarray, paths: np.ndarray, demand: np.ndarray) -> np.ndarray:
    """Send demand[s, t] along the shortest paths from s to t, shared among ties; return each edge's load.

    This is Brandes's accumulation. It gives betweenness, and the gradient of `distances`.
    """
    n = w.shape[1]
    out = np.zeros(w.shape)
    order, routes, beyond = np.empty(n, np.uintp), np.empty(n), np.empty(n)
    tails, tips = np.empty(n * n, np.uintp), np.empty(n * n, np.uintp)
    for d in range(len(w)):
        starts, heads, lengths = _useful_edges(w[d], paths[d])
        for source in range(n):
            distance = paths[d, source]
            _rank(distance, order)
            count = 0
            for i in order:
                if distance[i] == 0 and i != source:
                    continue
                for edge in range(starts[i], starts[i + 1]):
                    j = heads[edge]
                    if distance[i] + lengths[edge] <= distance[j] * _TIED and distance[i] <= distance[j]:
                        tails[count], tips[count] = i, j
                        count += 1
            routes[:], beyond[:] = 0, 0
            routes[source] = 1
            for step in range(count):
                routes[tips[step]] += routes[tails[step]]
            for step in range(count - 1, -1, -1):
                i, j = tails[step], tips[step]
                load = routes[i] / max(routes[j], 1.0) * (demand[d, source, j] + beyond[j])
                out[d, i, j] += load
                beyond[i] += load
    return out
