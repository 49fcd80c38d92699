// sandboxd_runner.native: what the runner cannot do in Python. native.pyi describes each function.

#include "inside/runner/native/python.h"

#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/time.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <utility>

#include "inside/forking/case_loop.h"
#include "inside/forking/raw.h"
#include "inside/forking/template_loop.h"
#include "inside/runner/native/case_setup.h"
#include "inside/runner/native/channel.h"

// Outside the stable ABI, but unchanged since Python 2. It is how `python main.py` reads and runs a file.
extern "C" __attribute__((visibility("default"))) PyObject* PyRun_FileExFlags(FILE* file, const char* name,
                                                                              int start, PyObject* globals,
                                                                              PyObject* locals, int close,
                                                                              void* flags);

namespace sandboxd::runner {
namespace {

constexpr const char* kScript = "/workspace/main.py";

pid_t fork_interpreter() {
  PyOS_BeforeFork();
  const pid_t child = ::fork();
  const int error = errno;
  if (child != 0) PyOS_AfterFork_Parent();
  errno = error;
  return child;
}

PyObject* serve(PyObject* /*module*/, PyObject* filter) {
  char* bytes = nullptr;
  Py_ssize_t size = 0;
  if (PyBytes_AsStringAndSize(filter, &bytes, &size) < 0) return nullptr;
  std::fflush(nullptr);  // NOLINT(cert-err33-c): only so that no child prints it again
  const bool is_restart = serve_cells({bytes, static_cast<std::size_t>(size)}, fork_interpreter);
  PyOS_AfterFork_Child();
  return PyBool_FromLong(is_restart ? 1 : 0);
}

bool is_case = false;

// The parent never runs Python again, so what must precede a fork is done once.
PyObject* fork_for_each_case(PyObject* module, PyObject* arguments) {
  PyOS_BeforeFork();
  serve_cases();
  PyOS_AfterFork_Child();
  is_case = true;
  Py_DecRef(adopt_socket(module, nullptr));
  return PyLong_FromUnsignedLong(std::to_underlying(set_up_case(arguments)));
}

// Exec leaves room beneath the stack for the limit at that time, and at least 128 MiB.
constexpr std::uint64_t kSureRoom = std::uint64_t{128} << 20U;
constexpr std::uint64_t kGuardGap = std::uint64_t{1} << 20U;

bool open_stack(std::uint64_t top, std::uint64_t bytes) {
  return ::syscall(SYS_mprotect, top - bytes, bytes, PROT_READ | PROT_WRITE) == 0;
}

bool make_room_for_stack(std::uint64_t bytes) {
  const std::uint64_t top = reinterpret_cast<std::uintptr_t>(__builtin_frame_address(0)) & ~(kGuardGap - 1);
  // gVisor maps a whole stack at exec, and then ignores the limit. A template there has the largest, in which
  // a gap stands in for the limit. Any other has the usual size for good.
  constexpr std::uint64_t kUsual = 8 * kGuardGap;
  if (const std::uint64_t largest = kSureRoom - (2 * kGuardGap); open_stack(top, largest)) {
    if (bytes < largest) ::syscall(SYS_mprotect, top - largest, largest - bytes, PROT_NONE);
    return true;
  }
  if (open_stack(top, kUsual - (2 * kGuardGap))) return bytes == kUsual;
  if (bytes < kSureRoom) return true;
  const std::uint64_t lowest = top - bytes - kGuardGap;
  const std::uint64_t size = bytes - (kSureRoom / 2);
  if (::syscall(SYS_mmap, lowest, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1L,
                0L) < 0) {
    return false;
  }
  ::syscall(SYS_munmap, lowest, size);
  return true;
}

PyObject* limit_stack(PyObject* /*module*/, PyObject* mib) {
  rlimit limit{};
  ::syscall(SYS_prlimit64, 0, RLIMIT_STACK, nullptr, &limit);
  limit.rlim_cur = PyLong_AsUnsignedLongLong(mib) << 20U;
  if (::syscall(SYS_prlimit64, 0, RLIMIT_STACK, &limit, nullptr) < 0) {
    return PyErr_SetFromErrno(PyExc_OSError);
  }
  return PyBool_FromLong(make_room_for_stack(limit.rlim_cur) ? 1 : 0);
}

// Many builds of Python lack both os.memfd_create and os.O_TMPFILE.
PyObject* make_nameless_file(PyObject* /*module*/, PyObject* is_on_disk) {
  const long fd = open_nameless_file(PyObject_IsTrue(is_on_disk) == 1);
  return fd < 0 ? PyErr_SetFromErrno(PyExc_OSError) : PyLong_FromLong(fd);
}

PyObject* run_path(const char* path, PyObject* globals) {
  FILE* file = std::fopen(path, "rbe");
  return file != nullptr ? PyRun_FileExFlags(file, path, Py_file_input, globals, globals, 1, nullptr)
                         : PyErr_SetFromErrnoWithFilename(PyExc_OSError, path);
}

// Gives the exception that ended the script, or None. `code` is the script compiled, or None.
PyObject* run_script(const char* path, PyObject* globals, PyObject* code = Py_None) {
  Py_DecRef(code == Py_None ? run_path(path, globals) : PyEval_EvalCode(code, globals, globals));
  PyObject* type = nullptr;
  PyObject* error = nullptr;
  PyObject* traceback = nullptr;
  PyErr_Fetch(&type, &error, &traceback);
  if (type == nullptr) return none();
  PyErr_NormalizeException(&type, &error, &traceback);
  if (traceback != nullptr) PyException_SetTraceback(error, traceback);
  Py_DecRef(type);
  Py_DecRef(traceback);
  return error;
}

PyObject* run_file(PyObject* /*module*/, PyObject* arguments) {
  const char* path = nullptr;
  PyObject* globals = nullptr;
  return PyArg_ParseTuple(arguments, "sO", &path, &globals) != 0 ? run_script(path, globals) : nullptr;
}

// A tracer that the job left on would otherwise see our frames.
void stop_tracing() {
  for (const char* name : {"settrace", "setprofile"}) {
    PyObject* setter = PySys_GetObject(name);
    if (setter != nullptr) Py_DecRef(PyObject_CallFunctionObjArgs(setter, Py_None, nullptr));
    PyErr_Clear();
  }
}

PyObject* hand_over(PyObject* /*module*/, PyObject* arguments) {
  PyObject* stages = PyTuple_GetItem(arguments, 1);
  PyObject* globals = PyObject_CallMethod(stages, "prepare", nullptr);
  if (globals == nullptr) {
    PyErr_PrintEx(0);  // its last line is what the operator is shown
    ::_exit(1);
  }
  PyObject* code = PyObject_GetAttrString(stages, "code");
  Py_LeaveRecursiveCall();  // this call must not count against the job's depth
  PyObject* error = run_script(kScript, globals, code);
  Py_DecRef(globals);
  stop_tracing();
  // The exception and its frames are gone before the job's objects are finalized.
  PyObject* status = PyObject_CallMethod(stages, "report", "(N)", error);
  PyObject* steps = status != nullptr ? PyObject_CallMethod(stages, "last_steps", "(O)", status) : nullptr;
  for (Py_ssize_t index = 0; steps != nullptr && index < PyList_Size(steps); ++index) {
    PyObject* step = PyList_GetItem(steps, index);
    if (PyObject_CallNoArgs(step) == nullptr) PyErr_WriteUnraisable(step);
  }
  PyErr_Clear();
  Py_Exit(status != nullptr ? static_cast<int>(PyLong_AsLong(status)) : 1);
}

PyObject* flush_c_streams(PyObject* /*module*/, PyObject* /*nothing*/) {
  std::fflush(nullptr);  // NOLINT(cert-err33-c): exit() ignores a failure too
  return none();
}

volatile std::sig_atomic_t exit_code = 0;

void exit_plainly(int /*signal*/) { ::syscall(SYS_exit_group, static_cast<long>(exit_code), 0UL); }

// If the supervisor is slow to take a held exit, the process really exits, so that the time of its end is
// known.
PyObject* exit_now(PyObject* /*module*/, PyObject* code) {
  constexpr itimerval kPatience{.it_value = {.tv_usec = 50'000}};
  exit_code = static_cast<int>(PyLong_AsLong(code));
  if (!is_case && is_first_process() && std::signal(SIGALRM, exit_plainly) != SIG_ERR) {
    ::syscall(SYS_setitimer, ITIMER_REAL, &kPatience, nullptr);
    ::syscall(SYS_exit_group, static_cast<long>(exit_code), wire::kHeldExit);
  }
  exit_plainly(0);
  return nullptr;
}

constinit std::array<PyMethodDef, 13> methods{{{"serve", serve, METH_O},
                                               {"fork_for_each_case", fork_for_each_case, METH_O},
                                               {"make_nameless_file", make_nameless_file, METH_O},
                                               {"limit_stack", limit_stack, METH_O},
                                               {"hand_over", hand_over, METH_VARARGS},
                                               {"run_file", run_file, METH_VARARGS},
                                               {"adopt_socket", adopt_socket, METH_NOARGS},
                                               {"has_socket", has_socket, METH_NOARGS},
                                               {"send", send_frames, METH_O},
                                               {"receive", receive_frame, METH_NOARGS},
                                               {"flush_c_streams", flush_c_streams, METH_NOARGS},
                                               {"exit_now", exit_now, METH_O},
                                               {}}};
constinit PyModuleDef definition{PyModuleDef_HEAD_INIT, "native", nullptr, 0, methods.data()};

}  // namespace
}  // namespace sandboxd::runner

PyMODINIT_FUNC PyInit_native() { return PyModuleDef_Init(&sandboxd::runner::definition); }
