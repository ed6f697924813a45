"""argus: a control loop that proves a change of params helped, or takes it back."""
