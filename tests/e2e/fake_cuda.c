// Stands in for libcuda. It does what users report of the real one's start, and computes on the CPU.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

enum { kNoDevice = 100, kOperatingSystem = 304 };

int cuInit(unsigned flags) {
  const int control = open("/dev/nvidiactl", O_RDWR);
  // The node is /dev/urandom's, which answers EINVAL where the filter would answer ENOTTY.
  if (control < 0 || ioctl(control, _IO('F', 0xd2), 0) == 0 || errno != EINVAL) return kNoDevice;
  const int name = open("/proc/thread-self/comm", O_WRONLY);
  if (write(name, "cuda", 4) != 4 || memfd_create("cuda", 0) < 0) return kOperatingSystem;
  return socket(AF_UNIX, SOCK_SEQPACKET, 0) < 0 ? kOperatingSystem : 0;
}

int cuDeviceGet(void) { return 0; }
int cuDevicePrimaryCtxRetain(void) { return 0; }
int cuCtxSetCurrent(void) { return 0; }
int cuModuleLoadData(void) { return 0; }
int cuModuleGetFunction(void) { return 0; }

int cuMemAlloc_v2(void** memory, size_t size) {
  *memory = calloc(1, size);
  return 0;
}

int cuLaunchKernel(void* kernel, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned rows, unsigned layers,
                   unsigned shared, void* stream, uint32_t*** parameters) {
  for (unsigned number = 0; number < threads && !getenv("BROKEN"); ++number) (*parameters[0])[number] = number * number;
  return 0;
}

int cuMemcpyDtoH_v2(void* to, const void* from, size_t size) {
  memcpy(to, from, size);
  return 0;
}
