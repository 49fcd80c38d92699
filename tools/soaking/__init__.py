"""The parts of tools/soak.py: its daemon, the work, the faults, and the measuring of what the daemon holds."""
