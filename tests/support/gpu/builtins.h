// CUDA's built-ins for a C++ compiler. The tensor cores follow the fragment layouts of NVIDIA's PTX manual.
#include "threads.h"

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __align__(n) __attribute__((aligned(n)))
#define __shared__ static
#define __syncthreads() emu_sync_block(__LINE__)

#define UNARY(name) extern "C" double name(double) noexcept; extern "C" float name##f(float) noexcept;
#define BINARY(name) extern "C" double name(double, double) noexcept; extern "C" float name##f(float, float) noexcept;
UNARY(exp) UNARY(log) UNARY(sqrt) UNARY(erf) UNARY(tanh) UNARY(floor) UNARY(ceil) UNARY(trunc) UNARY(rint)
UNARY(round) UNARY(expm1) UNARY(log1p) UNARY(log2) UNARY(log10) UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin)
UNARY(acos) UNARY(atan) UNARY(sinh) UNARY(cosh) UNARY(asinh) UNARY(acosh) UNARY(atanh) UNARY(fabs)
UNARY(lgamma) BINARY(pow) BINARY(atan2) BINARY(fmod)

struct alignas(16) float4 { float x, y, z, w; };
static inline void __stwb(float4 *at, float4 value) { *at = value; }

static inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
static inline unsigned emu_bits(float value) { return __builtin_bit_cast(unsigned, value); }
static inline int emu_lane() { return (threadIdx.x + blockDim.x * (threadIdx.y + blockDim.y * threadIdx.z)) % 32; }

static inline unsigned long long atomicCAS(unsigned long long *at, unsigned long long was, unsigned long long to) {
  unsigned long long old = *at;
  if (old == was) *at = to;
  return old;
}

template <typename T> static T __shfl_xor_sync(unsigned, T value, int distance) {
  __builtin_memcpy(&value, emu_exchange(&value, sizeof value)[emu_lane() ^ distance], sizeof value);
  return value;
}

// The nearest value with this many bits after the point, for a format whose smallest exponent is `lowest`.
static float emu_round(float value, int bits, int lowest) {
  int exponent = int(emu_bits(value) >> 23 & 255) - 127;
  double unit = __builtin_ldexp(1.0, (exponent < lowest ? lowest : exponent) - bits);
  return float(__builtin_rint(value / unit) * unit);
}
static unsigned emu_float16(float value) {
  float size = __builtin_fabsf(emu_round(value, 10, -14));
  unsigned sign = emu_bits(value) >> 16 & 0x8000;
  return sign | (size != size ? 0x7fff : size > 65504 ? 0x7c00 : emu_bits(size * 0x1p-112f) >> 13);
}
static float emu_from_float16(unsigned half) {
  unsigned size = (half & 0x7fff) << 13;
  float value = size >= 0x7c00 << 13 ? __uint_as_float(size | 0x7f800000) : __uint_as_float(size) * 0x1p112f;
  return half & 0x8000 ? -value : value;
}
static unsigned emu_bfloat16(float value) { return emu_bits(emu_round(value, 7, -126)) >> 16; }

static inline float ol_word_tf32(float value) { return __uint_as_float((emu_bits(value) + 0x1000) & ~0x1fffu); }
static inline float ol_word_float16(float a, float b) { return __uint_as_float(emu_float16(a) | emu_float16(b) << 16); }
static inline float ol_word_bfloat16(float a, float b) {
  return __uint_as_float(emu_bfloat16(a) | emu_bfloat16(b) << 16);
}

static float emu_dot_tf32(unsigned a, unsigned b) { return __uint_as_float(a & ~0x1fffu) * __uint_as_float(b & ~0x1fffu); }
static float emu_dot_float16(unsigned a, unsigned b) {
  return emu_from_float16(a & 0xffff) * emu_from_float16(b & 0xffff) + emu_from_float16(a >> 16) * emu_from_float16(b >> 16);
}
static float emu_dot_bfloat16(unsigned a, unsigned b) {
  return __uint_as_float(a << 16) * __uint_as_float(b << 16) + __uint_as_float(a & ~0xffffu) * __uint_as_float(b & ~0xffffu);
}

template <float (*dot)(unsigned, unsigned)>
static void emu_mma(float *c, float a0, float a1, float a2, float a3, float b0, float b1) {
  float mine[6] = {a0, a1, a2, a3, b0, b1};
  auto words = (const unsigned (*)[8])emu_exchange(mine, sizeof mine);
  for (int i = 0; i < 4; i++) {
    int row = emu_lane() / 4 + i / 2 * 8, column = emu_lane() % 4 * 2 + i % 2;
    for (int k = 0; k < 8; k++)
      c[i] += dot(words[row % 8 * 4 + k % 4][row / 8 + k / 4 * 2], words[column * 4 + k % 4][4 + k / 4]);
  }
}
#define ol_mma_tf32 emu_mma<emu_dot_tf32>
#define ol_mma_float16 emu_mma<emu_dot_float16>
#define ol_mma_bfloat16 emu_mma<emu_dot_bfloat16>

template <typename... Parameter> static void emu_call(void (*kernel)(Parameter...), void **arguments) {
  struct Call { Call(void (*kernel)(Parameter...), Parameter... values) { kernel(values...); } };
  Call{kernel, *(Parameter *)*arguments++...};  // braces evaluate from left to right
}
template <typename... Parameter> static constexpr unsigned emu_count(void (*)(Parameter...)) { return sizeof...(Parameter); }
#define EMU_KERNEL(name, threads)                                                                \
  extern "C" { emu_kernel emu_kernel_##name = {[](void **a) { emu_call(name, a); }, threads}; \
               unsigned emu_count_##name = emu_count(name); }
