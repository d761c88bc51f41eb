// Reading and writing several neighbouring values at once. All arithmetic is in float.
#include "ptx.cuh"

struct float16 { unsigned short bits; };
struct bfloat16 { unsigned short bits; };
typedef float float32;
typedef STORED Stored;  // The compiler is told the tensors' type.
typedef long long Offset;

void unpack(float32, unsigned word, float* to) { to[0] = __uint_as_float(word); }
void unpack(float16, unsigned word, float* to) { to[0] = from_float16(word), to[1] = from_float16(word >> 16); }
void unpack(bfloat16, unsigned word, float* to) {
  to[0] = __uint_as_float(word << 16), to[1] = __uint_as_float(word & 0xffff0000);
}

unsigned pack(float32, const float* from) { return __float_as_uint(from[0]); }
unsigned pack(float16, const float* from) { return to_float16_pair(from[0], from[1]); }
unsigned pack(bfloat16, const float* from) { return to_bfloat16_pair(from[0], from[1]); }

template <int N> struct Values {
  float at[N];
  float& operator[](int place) { return at[place]; }
};

// These are N values as they lie in memory. The alignment lets one instruction move up to 16 bytes.
template <typename T, int N> struct alignas(N * sizeof(T) < 16 ? N * sizeof(T) : 16) Words {
  static constexpr int COUNT = N * sizeof(T) / 4;
  unsigned at[COUNT];

  Values<N> values() const {
    Values<N> result;
    for (int word = 0; word < COUNT; word++) unpack(T(), at[word], &result[word * N / COUNT]);
    return result;
  }
};

template <int N, typename T> Words<T, N> load_words(const T* from, bool is_there) {
  Words<T, N> words = {};
  if (is_there) words = *(const Words<T, N>*)from;
  return words;
}

// What is not there reads as zeros.
template <int N, typename T> Values<N> load(const T* from, bool is_there = true) {
  return load_words<N>(from, is_there).values();
}

template <int N, typename T> void store(T* to, Values<N> values) {
  Words<T, N> words;
  for (int word = 0; word < words.COUNT; word++) words.at[word] = pack(T(), &values[word * N / words.COUNT]);
  *(Words<T, N>*)to = words;
}

// Unlike fmaxf, this lets a NaN through to be reported.
float relu(float x) { return x < 0 ? 0 : x; }

template <typename T> float silu(T, float x) { return __fdividef(x, 1 + __expf(-x)); }
// The quick tanh costs half as much, and bfloat16 keeps only 8 bits of it.
float silu(bfloat16, float x) { return x / 2 * quick_tanh(x / 2) + x / 2; }
float silu(float x) { return silu(Stored(), x); }
