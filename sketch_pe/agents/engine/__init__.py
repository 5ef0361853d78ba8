"""What the learners are built from: traces, descent, sums, roots and stored rows."""
