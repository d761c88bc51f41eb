// The instructions that C++ has no name for. CUDA's own headers do not come with PyTorch on every system.

// Waits for the kernel before, and lets the next one start and wait in its turn.
void await_inputs() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

float from_float16(unsigned short bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

unsigned to_float16_pair(float low, float high) {
  unsigned pair;
  asm("{.reg .b16 a, b; cvt.rn.f16.f32 a, %1; cvt.rn.f16.f32 b, %2; mov.b32 %0, {a, b};}"
      : "=r"(pair) : "f"(low), "f"(high));
  return pair;
}

// This needs Ampere, as bfloat16 does everywhere.
unsigned to_bfloat16_pair(float low, float high) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(pair) : "f"(low), "f"(high));
  return pair;
}

// This is good to 11 bits.
float quick_tanh(float x) {
  asm("tanh.approx.f32 %0, %0;" : "+f"(x));
  return x;
}
