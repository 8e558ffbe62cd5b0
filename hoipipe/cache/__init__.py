"""Keys, shards, manifests and file formats of cached artifacts."""
