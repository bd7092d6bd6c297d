"""The default's one model, in NumPy: `fit` gives a `Posterior`, labels condition it, and `choose` asks for more."""

from da_keras.adaptation.acquisition import choose
from da_keras.adaptation.decision import Decision, decide
from da_keras.adaptation.model import fit
from da_keras.adaptation.observations import Earlier, Observations
from da_keras.adaptation.posterior import Posterior

__all__ = ["Decision", "Earlier", "Observations", "Posterior", "choose", "decide", "fit"]
