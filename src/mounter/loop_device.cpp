#include "mounter/loop_device.h"

#include <linux/loop.h>
#include <linux/major.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#include <thread>

#include "base/sys/files.h"
#include "base/sys/reservation.h"

namespace sandboxd {
namespace {

// Only a hint, which may be from before a reboot.
constexpr const char* kDeviceAttribute = "trusted.sandboxd.loop";

Result<Fd> open_control() {
  return during("writable cells need loop devices", open_at(AT_FDCWD, "/dev/loop-control", O_RDWR));
}

// A container's /dev is a copy, which lacks the devices that were made since it started.
void make_missing_node(const std::string& path) {
  if (exists(path)) return;
  const std::string numbers = read_file("/sys/block" + path.substr(path.rfind('/')) + "/dev").value_or("");
  if (const auto minor = leading_number(numbers.substr(numbers.find(':') + 1))) {
    ::mknod(path.c_str(), S_IFBLK | 0600, makedev(LOOP_MAJOR, static_cast<unsigned>(*minor)));
  }
}

bool is_read_only_view(const Fd& device, const Fd& file) {
  loop_info64 view{};
  struct stat status {};
  return ::ioctl(device.get(), LOOP_GET_STATUS64, &view) == 0 && ::fstat(file.get(), &status) == 0 &&
         view.lo_device == status.st_dev && view.lo_inode == status.st_ino &&
         (view.lo_flags & LO_FLAGS_READ_ONLY) != 0;
}

}  // namespace

LoopDevice::LoopDevice(int number, Fd control) : number_(number), control_(std::move(control)) {}

// Making a device takes long, so the first few stay. The kernel removes none that is in use.
LoopDevice::~LoopDevice() {
  constexpr int kKeptDevices = 32;
  if (!device_) return;
  device_.reset();
  if (number_ >= kKeptDevices) ::ioctl(control_.get(), LOOP_CTL_REMOVE, number_);
}

Result<LoopDevice> LoopDevice::attach(const Fd& file, bool is_read_only) {
  // Without direct I/O, the host would cache each block a second time.
  const loop_config config{.fd = static_cast<std::uint32_t>(file.get()),
                           .block_size = 4096,
                           .info = {.lo_flags = LO_FLAGS_AUTOCLEAR | LO_FLAGS_DIRECT_IO |
                                                (is_read_only ? std::uint32_t{LO_FLAGS_READ_ONLY} : 0U)}};
  // Another process may take or remove the free device first.
  for (int tries = 1000;; --tries) {
    Fd control = TRY(open_control());
    const int number = TRY(check(::ioctl(control.get(), LOOP_CTL_GET_FREE), "find a free loop device"));
    LoopDevice loop(number, std::move(control));
    make_missing_node(loop.path());
    Result<Fd> device = open_at(AT_FDCWD, loop.path(), is_read_only ? O_RDONLY : O_RDWR);
    if (device && ::ioctl(device->get(), LOOP_CONFIGURE, &config) == 0) {
      loop.device_ = std::move(*device);
      return loop;
    }
    const Error error = device ? fail_errno("set up", loop.path()).error() : device.error();
    const bool is_passing = error.code == EBUSY || error.code == ENXIO || error.code == ENOENT;
    if (tries == 0 || !is_passing) return std::unexpected(error);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

Result<LoopDevice> LoopDevice::share(const Fd& file) {
  TRY(check(::flock(file.get(), LOCK_EX), "lock a snapshot"));
  const Reservation lock([&] { ::flock(file.get(), LOCK_UN); });  // a device keeps the file open
  int number = 0;
  if (::fgetxattr(file.get(), kDeviceAttribute, &number, sizeof number) == sizeof number) {
    LoopDevice known(number, TRY(open_control()));
    if (auto device = open_at(AT_FDCWD, known.path(), O_RDONLY); device && is_read_only_view(*device, file)) {
      known.device_ = std::move(*device);
      return known;
    }
  }
  LoopDevice loop = TRY(attach(file, true));
  ::fsetxattr(file.get(), kDeviceAttribute, &loop.number_, sizeof number, 0);  // or it is not shared
  return loop;
}

Result<> LoopDevice::await_unmount() const {
  for (int tries = 12'000; !open_at(AT_FDCWD, path(), O_RDONLY | O_EXCL); --tries) {
    if (tries == 0) return fail("its filesystem is still in use");
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
  TRY(check(::fsync(device_.get()), "write its disk"));
  return {};
}

}  // namespace sandboxd
