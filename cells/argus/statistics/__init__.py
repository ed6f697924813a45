"""The statistics of a trial: its plan, its intervals and its tests of a gate. No I/O."""
