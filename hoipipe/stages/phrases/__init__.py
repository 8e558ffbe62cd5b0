"""Where the embeddings of phrases come from: the package, the cache or the text model."""
