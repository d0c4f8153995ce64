"""Plays many drills, on local cores or on a Dask cluster."""
