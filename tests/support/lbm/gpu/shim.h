// As much of CUDA and HIP as our kernels use. A launch runs its threads one after another on the CPU.
#include <cmath>
#include <functional>

#define __global__
#define __device__
#define __host__

struct dim3 {
  unsigned x, y, z;
  dim3(unsigned x = 1, unsigned y = 1, unsigned z = 1) : x(x), y(y), z(z) {}
  unsigned long count() const { return 1ul * x * y * z; }
  dim3 at(unsigned long index) const { return dim3(index % x, index / x % y, index / x / y); }
};

static dim3 threadIdx, blockIdx, blockDim;
static int shim_error;

inline float __fdividef(float a, float b) { return a * (1 / b); }
inline float __fsqrt_rn(float a) { return std::sqrt(a); }

#define SHIM_RUNTIME(prefix)                                      \
  constexpr int prefix##Success = 0;                              \
  static inline int prefix##SetDevice(int) { return 0; }          \
  static inline int prefix##GetLastError() {                      \
    const int error = shim_error;                                 \
    shim_error = 0;                                               \
    return error;                                                 \
  }                                                               \
  static inline const char* prefix##GetErrorString(int) { return "invalid configuration argument"; }
SHIM_RUNTIME(cuda)
SHIM_RUNTIME(hip)

// A stream of cupy.py is a function that queues work, so a kernel runs only once it is waited for.
using ShimStream = void (*)(void (*run)(void*), void* work);

template <class... Arguments>
static auto shim_launch(void (*kernel)(Arguments...), dim3 blocks, dim3 threads, void* stream) {
  return [=](Arguments... arguments) {
    shim_error = blocks.count() == 0 || threads.count() == 0 || threads.count() > 1024 || threads.z > 64 ||
                 blocks.y > 65535 || blocks.z > 65535;
    if (shim_error) return;
    auto work = new std::function<void()>([=] {
      blockDim = threads;
      // Backwards, unlike the CPU's loops: no result may depend on the order.
      for (auto block = blocks.count(); block-- > 0;) {
        blockIdx = blocks.at(block);
        for (auto thread = threads.count(); thread-- > 0;) {
          threadIdx = threads.at(thread);
          kernel(arguments...);
        }
      }
    });
    const auto run = [](void* queued) {
      (*static_cast<std::function<void()>*>(queued))();
      delete static_cast<std::function<void()>*>(queued);
    };
    reinterpret_cast<ShimStream>(stream)(run, work);
  };
}

#define LBM_LAUNCH(kernel, blocks, threads, stream) shim_launch(kernel, blocks, threads, stream)
