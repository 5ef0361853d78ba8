"""From evaluation to control: least-squares policy iteration."""
