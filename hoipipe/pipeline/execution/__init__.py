"""Building the graph's nodes: in this process or on a cluster, shard by shard."""
