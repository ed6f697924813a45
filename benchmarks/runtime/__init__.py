"""The runtime compared with other runtimes, and its costs as a colony grows."""
