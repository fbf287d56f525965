"""Start processes here, in a container or on another node, through an agent."""
