"""Adapters for frameworks. Those for agents each need the extra of their framework, and those for trainers nothing."""
