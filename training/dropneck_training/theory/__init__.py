"""The best that any bottleneck can do, where that can be computed. Nothing here imports torch.

Every solver minimises beta·R − D, with the rate R = I(U;X) and the relevance D = I(U;Y) in bits.
"""

from dropneck_training.theory.binary import BinarySource
from dropneck_training.theory.curve import Curve, Point
from dropneck_training.theory.discrete import discrete_curve
from dropneck_training.theory.gaussian import GaussianSource
from dropneck_training.theory.solver import Solution, blahut_arimoto, mutual_information

__all__ = [
    "BinarySource",
    "Curve",
    "GaussianSource",
    "Point",
    "Solution",
    "blahut_arimoto",
    "discrete_curve",
    "mutual_information",
]
