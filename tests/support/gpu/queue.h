// What the stand-in for the driver offers to those for NVIDIA's libraries.
#pragma once
#include <cstddef>
#include <functional>

typedef std::function<void()> emu_work;
void *emu_context();
bool emu_holds(const void *address, size_t nbytes);    // whether that is all device memory
bool emu_capture(struct CUstream_st *, emu_work work);  // false unless it is being captured, in this context

extern "C" long mock_matmuls, mock_convolutions, mock_descriptors, mock_library_status, mock_library_error;

// As tensor cores take a float32.
inline float emu_tf32(float value) {
  unsigned bits;
  __builtin_memcpy(&bits, &value, 4);
  bits &= 0xffffe000;
  __builtin_memcpy(&value, &bits, 4);
  return value;
}
