#include "inside/runner/native/channel.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#include "inside/forking/raw.h"

namespace sandboxd::runner {
namespace {

struct FirstProcess {
  long pid = 0;
  ino_t socket = 0;
};
constinit FirstProcess first_process;

ino_t socket_inode() {
  struct stat status {};
  return ::syscall(SYS_fstat, wire::kRunnerFd, &status) == 0 ? status.st_ino : 0;
}

bool holds_socket() { return is_first_process() && socket_inode() == first_process.socket; }

// Gives false if a signal's handler has raised an exception.
bool await_frame() {
  for (long ready = 0; ready <= 0;) {
    pollfd socket{wire::kRunnerFd, POLLIN};
    PyThreadState* thread = PyEval_SaveThread();
    ready = ::syscall(SYS_ppoll, &socket, 1, nullptr, nullptr, 0);
    PyEval_RestoreThread(thread);
    if (PyErr_CheckSignals() != 0) return false;
  }
  return true;
}

// Adds the fds that come along to the list `fds`.
bool receive_exactly(void* into, std::size_t size, PyObject* fds) {
  for (std::size_t got = 0; got < size;) {
    iovec rest{static_cast<char*>(into) + got, size - got};
    alignas(cmsghdr) std::array<char, CMSG_SPACE(2 * sizeof(int))> control{};
    msghdr message{
        .msg_iov = &rest, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
    const long more = ::syscall(SYS_recvmsg, wire::kRunnerFd, &message, MSG_CMSG_CLOEXEC);
    if (more < 0 && errno == EINTR) continue;
    if (more <= 0) return false;
    got += static_cast<std::size_t>(more);
    const cmsghdr* rights = CMSG_FIRSTHDR(&message);
    for (std::size_t at = 0; rights != nullptr && CMSG_LEN(at) < rights->cmsg_len; at += sizeof(int)) {
      int fd = -1;
      std::memcpy(&fd, CMSG_DATA(rights) + at, sizeof fd);
      PyObject* number = PyLong_FromLong(fd);
      if (number != nullptr) PyList_Append(fds, number);
      Py_DecRef(number);
    }
  }
  return true;
}

}  // namespace

bool is_first_process() { return ::syscall(SYS_getpid) == first_process.pid; }

PyObject* adopt_socket(PyObject* /*module*/, PyObject* /*nothing*/) {
  ::syscall(SYS_fcntl, wire::kRunnerFd, F_SETFD, FD_CLOEXEC);
  first_process = {::syscall(SYS_getpid), socket_inode()};
  return none();
}

PyObject* has_socket(PyObject* /*module*/, PyObject* /*nothing*/) {
  return PyBool_FromLong(holds_socket() ? 1 : 0);
}

PyObject* send_frames(PyObject* /*module*/, PyObject* frames) {
  char* bytes = nullptr;
  Py_ssize_t left = 0;
  if (PyBytes_AsStringAndSize(frames, &bytes, &left) < 0) return nullptr;
  if (!holds_socket()) return PyBool_FromLong(0);
  while (left > 0) {
    const long sent = ::syscall(SYS_sendto, wire::kRunnerFd, bytes, left, MSG_NOSIGNAL, nullptr, 0);
    if (sent < 0 && errno == EINTR) continue;
    if (sent < 0) return PyBool_FromLong(0);
    bytes += sent;
    left -= sent;
  }
  return PyBool_FromLong(1);
}

PyObject* receive_frame(PyObject* /*module*/, PyObject* /*nothing*/) {
  PyObject* fds = await_frame() ? PyList_New(0) : nullptr;
  if (fds == nullptr) return nullptr;
  std::array<std::uint32_t, 2> kind_and_size{};
  PyObject* payload = receive_exactly(kind_and_size.data(), sizeof kind_and_size, fds)
                          ? PyBytes_FromStringAndSize(nullptr, kind_and_size[1])
                          : nullptr;
  if (payload != nullptr && receive_exactly(PyBytes_AsString(payload), kind_and_size[1], fds)) {
    return Py_BuildValue("(INN)", kind_and_size[0], payload, fds);
  }
  Py_DecRef(payload);
  Py_DecRef(fds);
  PyErr_SetString(PyExc_EOFError, "the supervisor has gone");
  return nullptr;
}

}  // namespace sandboxd::runner
