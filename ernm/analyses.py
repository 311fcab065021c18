"""The analyses that a model, a fit and a point estimate all offer."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ernm.causal import Effects, Policies
    from ernm.gof import GoodnessOfFit


class Analyses:
    """Methods that load their code on first use. A model needs coefficients; a fit brings its own."""

    def effects(self: Any, theta: Any = None, **options: Any) -> Effects:
        """Estimate the effects of peers and of a treatment; see `ernm.causal.effects` for the options."""
        from ernm.causal import effects

        return effects(self, theta, **options)

    def policy(self: Any, theta: Any = None, **options: Any) -> Policies:
        """Simulate assigning a treatment; see `ernm.causal.policy` for the options."""
        from ernm.causal import policy

        return policy(self, theta, **options)

    def gof(self: Any, theta: Any = None, **options: Any) -> GoodnessOfFit:
        """Compare simulated networks with the data; see `ernm.gof.gof` for the options."""
        from ernm.gof import gof

        return gof(self, theta, **options)
