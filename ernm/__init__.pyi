from . import plots as plots
from .causal.comparison import compare_effects as compare_effects
from .causal.logistic import Logistic as Logistic
from .causal.study import SimulationStudy as SimulationStudy
from .engine.state import ChangeStatistic as ChangeStatistic
from .fit import Fit as Fit
from .inference.estimates import Estimate as Estimate
from .inference.evidence import compare as compare
from .models import ERGM as ERGM
from .models import ERNM as ERNM
from .models import MRF as MRF
from .models import Model as Model
from .network import Network as Network
from .saving import load as load
from .shared import ConvergenceWarning as ConvergenceWarning
from .shared import DataError as DataError
from .shared import DegeneracyError as DegeneracyError
from .shared import ModelError as ModelError
from .shared import Prior as Prior
from .shared import summarize_draws as summarize_draws
from .shared import write_table as write_table
from .simulation import Simulation as Simulation
from .terms import Term as Term
from .terms import register_term as register_term

__version__: str
