"""From public question sets to training data in Reframe-100K's layout.

`docs/data.md` describes the five steps.
"""

from reframe_algos.curation.criteria import Criteria
from reframe_algos.curation.pipeline import curate
from reframe_algos.curation.sources import DataSource
from reframe_algos.curation.verifier import Verifier

__all__ = ["Criteria", "DataSource", "Verifier", "curate"]
