"""argus: a control loop that tunes params. It keeps a change that a trial shows to help, or reverts it."""
