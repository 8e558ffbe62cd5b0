"""Looking at a dataset or a cache, and freeing space. Nothing here runs a stage."""
