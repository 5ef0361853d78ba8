"""Values of actions, which can be learned from the steps of any other policy."""
