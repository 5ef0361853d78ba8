"""Whatever chooses actions, behind one face."""
