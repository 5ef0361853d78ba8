"""Where steps come from: policies, live envs, vector envs and logs."""
