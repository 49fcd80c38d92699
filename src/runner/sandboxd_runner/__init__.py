"""The Python inside a cell: it waits for a job, and runs it as `python main.py` would.

It imports only what is built into the interpreter, so that no file of a job can stand in for a module that it
needs. None of it is part of the boundary.
"""
