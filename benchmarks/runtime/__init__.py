"""The runtime beside its peers, and its costs as a colony grows."""
