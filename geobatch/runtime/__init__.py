"""Runs any plan on Dask. It knows no job."""
