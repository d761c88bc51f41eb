// Enough of CUDA to run the kernels on a CPU. It takes the place of ptx.cuh.
// The threads of a block are fibers that take turns, so a barrier is just the end of a turn.
#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <ucontext.h>
#include <utility>
#include <vector>

#define __global__
#define __launch_bounds__(threads)
#define __shared__ static
#define __expf std::exp
using std::min;

struct Index { unsigned x, y, z; };
static Index blockIdx, blockDim, threadIdx;
static ucontext_t scheduler, fibers[1024];
static bool has_ended[1024];
static std::function<void()> thread_body;

static unsigned thread_number() { return threadIdx.y * blockDim.x + threadIdx.x; }
static void __syncthreads() { swapcontext(&fibers[thread_number()], &scheduler); }

static float __shfl_xor_sync(unsigned, float value, int distance) {
  static float offered[1024];
  offered[thread_number()] = value;
  __syncthreads();
  value = offered[thread_number() ^ distance];
  __syncthreads();
  return value;
}

static float __uint_as_float(unsigned bits) { return std::bit_cast<float>(bits); }
static unsigned __float_as_uint(float value) { return std::bit_cast<unsigned>(value); }
static float __fdividef(float a, float b) { return a / b; }
static float rsqrtf(float x) { return 1 / std::sqrt(x); }

static void await_inputs() {}
static float quick_tanh(float x) { return std::tanh(x); }
static float from_float16(unsigned short bits) { return std::bit_cast<_Float16>(bits); }
static unsigned float16_bits(float x) { return std::bit_cast<unsigned short>(_Float16(x)); }
static unsigned bfloat16_bits(float x) { return (__float_as_uint(x) + 0x7fff + (__float_as_uint(x) >> 16 & 1)) >> 16; }
static unsigned to_float16_pair(float low, float high) { return float16_bits(low) | float16_bits(high) << 16; }
static unsigned to_bfloat16_pair(float low, float high) { return bfloat16_bits(low) | bfloat16_bits(high) << 16; }

static void run_block() {
  static char stacks[1024][1 << 15];
  unsigned threads = blockDim.x * blockDim.y;
  for (unsigned number = 0; number < threads; number++) {
    getcontext(&fibers[number]);
    fibers[number].uc_stack = {stacks[number], 0, sizeof stacks[number]};
    fibers[number].uc_link = &scheduler;
    makecontext(&fibers[number], [] { thread_body(), has_ended[thread_number()] = true; }, 0);
    has_ended[number] = false;
  }
  while (std::count(has_ended, has_ended + threads, false))
    for (unsigned number = 0; number < threads; number++) {
      threadIdx = {number % blockDim.x, number / blockDim.x, 0};
      if (!has_ended[number]) swapcontext(&scheduler, &fibers[number]);
    }
}

template <typename... Parameters> int run_grid(void (*kernel)(Parameters...), Index* sizes, void** arguments) {
  thread_body = [=] {
    [=]<size_t... Place>(std::index_sequence<Place...>) {
      kernel(*(Parameters*)arguments[Place]...);
    }(std::index_sequence_for<Parameters...>());
  };
  blockDim = sizes[1];
  for (blockIdx.z = 0; blockIdx.z < sizes[0].z; blockIdx.z++)
    for (blockIdx.y = 0; blockIdx.y < sizes[0].y; blockIdx.y++)
      for (blockIdx.x = 0; blockIdx.x < sizes[0].x; blockIdx.x++) run_block();
  return sizeof...(Parameters);
}
