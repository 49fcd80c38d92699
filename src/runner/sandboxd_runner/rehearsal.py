"""A dry run, with nothing of any job in it.

In a template, it fills the caches that each fork would otherwise write to. In a waiting cell, it takes the
copy-on-write faults ahead of the job.
"""

from gc import collect

from . import ending, frames, native
from .delivery import Delivery

SAMPLE = "/.sandboxd/sandboxd_runner/sample_job.py"


def rehearse() -> None:
    job = Delivery()
    job.unread = frames.frame(frames.ARGUMENT, b"a") + frames.frame(frames.RUN_CODE, b"0")
    job.receive()
    job.paths.append(b"main.py")
    job.shadows(set())
    # A failure, as with a version of pandas that the sample does not suit, only costs speed.
    native.run_file(SAMPLE, {"__name__": "sample_job"})
    ending.flush_streams()
    collect()
