"""Whatever users pass becomes one checked `Dataset`, which scorers see in `Batch`es."""

from cognizance.data.batch import Batch, Needs
from cognizance.data.dataset import Dataset
from cognizance.data.head import Head, LinearHead

__all__ = ["Batch", "Dataset", "Head", "LinearHead", "Needs"]
