// GGUF's blocks. Each decoder returns the value at `lane` of the row's `run` of 32 values.
#include "values.cuh"

typedef const unsigned char* Bytes;

float half_at(Bytes at) { return from_float16(*(const unsigned short*)at); }

float q8_0(Bytes row, int run, int lane) {
  Bytes block = row + run * 34;
  return (signed char)block[2 + lane] * half_at(block);
}

float q4_0(Bytes row, int run, int lane) {
  Bytes block = row + run * 18;
  return ((block[2 + lane % 16] >> lane / 16 * 4 & 15) - 8) * half_at(block);
}

float q5_0(Bytes row, int run, int lane) {
  Bytes block = row + run * 22;
  int level = (block[6 + lane % 16] >> lane / 16 * 4 & 15) | (block[2 + lane / 8] >> lane % 8 & 1) << 4;
  return (level - 16) * half_at(block);
}

float q6_k(Bytes row, int run, int lane) {
  Bytes block = row + run / 8 * 210;
  int part = run % 8, low = block[part / 4 * 64 + part % 2 * 32 + lane] >> part / 2 % 2 * 4 & 15;
  int high = block[128 + part / 4 * 32 + lane] >> part % 4 * 2 & 3;
  return ((low | high << 4) - 32) * ((signed char)block[192 + 2 * part + lane / 16] * half_at(block + 208));
}

// Q4_K and Q5_K keep eight 6-bit scales and eight 6-bit minimums in twelve bytes.
float scaled_with_minimum(Bytes block, int part, int level) {
  int first = block[4 + part % 4], second = block[8 + part % 4], shared = block[12 + part % 4];
  int scale = part < 4 ? first & 63 : (shared & 15) | first >> 6 << 4;
  int minimum = part < 4 ? second & 63 : shared >> 4 | second >> 6 << 4;
  return level * (scale * half_at(block)) - minimum * half_at(block + 2);
}

float q4_k(Bytes row, int run, int lane) {
  Bytes block = row + run / 8 * 144;
  return scaled_with_minimum(block, run % 8, block[16 + run % 8 / 2 * 32 + lane] >> run % 2 * 4 & 15);
}

float q5_k(Bytes row, int run, int lane) {
  Bytes block = row + run / 8 * 176;
  int low = block[48 + run % 8 / 2 * 32 + lane] >> run % 2 * 4 & 15, high = block[16 + lane] >> run % 8 & 1;
  return scaled_with_minimum(block, run % 8, low | high << 4);
}

#define DEQUANTIZE(decoder)                                                                              \
  extern "C" __global__ void dequantize_##decoder(Bytes weight, Stored* out, int row_bytes, int columns) { \
    await_inputs();                                                                                      \
    unsigned eighth = blockIdx.y * blockDim.x + threadIdx.x;                                             \
    if (eighth * 8 >= columns) return;                                                                   \
    Bytes row = weight + (Offset)blockIdx.x * row_bytes;                                                 \
    Values<8> values;                                                                                    \
    for (int i = 0; i < 8; i++) values[i] = decoder(row, eighth / 4, eighth % 4 * 8 + i);                \
    store(out + (Offset)blockIdx.x * columns + eighth * 8, values);                                      \
  }

DEQUANTIZE(q8_0)
DEQUANTIZE(q4_0)
DEQUANTIZE(q5_0)
DEQUANTIZE(q6_k)
DEQUANTIZE(q4_k)
DEQUANTIZE(q5_k)
