"""The return of an episode as the env ends it, time limit included."""
