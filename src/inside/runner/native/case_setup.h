#pragma once

#include "inside/runner/native/python.h"

#include "wire/frames.h"

namespace sandboxd::runner {

// In memory, or in /tmp. Gives -1 and errno on failure.
long open_nameless_file(bool is_on_disk);

// Takes a case's frames, as delivery.py does a job's, and says that it has started. In Python that would
// write to so many pages of a new fork that it took a sixth of a small case's time.
//
// Adds to the list `arguments`, and gives the frame that says how to run the case.
wire::Frame set_up_case(PyObject* arguments);

}  // namespace sandboxd::runner
