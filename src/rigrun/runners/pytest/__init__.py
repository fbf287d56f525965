"""The pytest runner. `rigrun.agent.pytest_plugin` is its other half, inside pytest."""
