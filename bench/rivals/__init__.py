"""keyhaul's agent beside the real controllers of Flux and Argo CD."""

from bench.rivals.contestants import NEEDS
from bench.rivals.rows import measure

__all__ = ["NEEDS", "measure"]
