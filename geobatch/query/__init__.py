"""Opening stores as xarray Datasets, and asking them questions."""

from geobatch.query import accessor as accessor  # registers `Dataset.geobatch`
from geobatch.query.opening import open as open
