"""Whatever chooses actions, as an `Actor`. `adapting.as_actor` makes one of a user's policy."""
