"""From phrases to the embeddings that a head reads."""
