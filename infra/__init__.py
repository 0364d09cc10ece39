"""Local stand-ins for a cluster and a store."""
