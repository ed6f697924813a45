"""How cells ask for changes to their own colony: submit, the broker and the builder."""
