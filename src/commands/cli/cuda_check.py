"""Runs one CUDA kernel with nothing but the driver, checks its result, and prints the seconds that it all took."""

import ctypes
import time

THREADS = 256
# The driver compiles this for whichever GPU it has. Each thread stores the square of its number.
KERNEL = b"""
.version 7.0
.target sm_52
.address_size 64
.visible .entry square(.param .u64 results) {
    .reg .u32 number, squared;
    .reg .u64 place, offset;
    ld.param.u64 place, [results];
    cvta.to.global.u64 place, place;
    mov.u32 number, %tid.x;
    mul.lo.u32 squared, number, number;
    mul.wide.u32 offset, number, 4;
    add.u64 place, place, offset;
    st.global.u32 [place], squared;
    ret;
}
"""


def run_kernel() -> list[int]:
    cuda = ctypes.CDLL("libcuda.so.1")

    def call(name: str, *arguments: object) -> None:
        if status := getattr(cuda, name)(*arguments):
            raise RuntimeError(f"{name} failed with CUDA error {status}")

    device, memory = ctypes.c_int(), ctypes.c_uint64()
    context, module, kernel = ctypes.c_void_p(), ctypes.c_void_p(), ctypes.c_void_p()
    results = (ctypes.c_uint32 * THREADS)()
    size = ctypes.c_size_t(ctypes.sizeof(results))
    call("cuInit", 0)
    call("cuDeviceGet", ctypes.byref(device), 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
    call("cuCtxSetCurrent", context)
    call("cuModuleLoadData", ctypes.byref(module), KERNEL)
    call("cuModuleGetFunction", ctypes.byref(kernel), module, b"square")
    call("cuMemAlloc_v2", ctypes.byref(memory), size)
    parameters = (ctypes.c_void_p * 1)(ctypes.addressof(memory))
    call("cuLaunchKernel", kernel, 1, 1, 1, THREADS, 1, 1, 0, None, parameters, None)
    call("cuMemcpyDtoH_v2", results, memory, size)
    return list(results)


def main() -> None:
    start = time.perf_counter()
    if run_kernel() != [number * number for number in range(THREADS)]:
        raise RuntimeError("the kernel gave a wrong result")
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main()
