"""Fills the new columns of a store that 0.1.0 wrote: first its pods, then its outages, then its history.

Each step is one short transaction that also stores how far it came, so ingest runs meanwhile and a kill loses
one step at most. A row that is not filled yet reads `unknown`.
"""

from podcourier.cloud.assess.backfill.steps import Backfill

__all__ = ["Backfill"]
