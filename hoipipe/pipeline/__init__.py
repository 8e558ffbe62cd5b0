"""Commands, recipes, the stage graph and Dask."""
