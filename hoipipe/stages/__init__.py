"""The stages (detect, parts, extract, train, score, regroup, evaluate), as nodes of a cached graph."""
