"""Running a study: its tasks, where they run, how they are stored, and which setting won."""
