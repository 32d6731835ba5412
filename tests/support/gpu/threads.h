// What the stand-in for the driver shares with kernels that were compiled for the CPU.
#pragma once

struct emu_dim { unsigned x, y, z; };
struct emu_kernel { void (*run)(void **arguments); unsigned most_threads; };

extern "C" {
extern emu_dim threadIdx, blockIdx, blockDim, gridDim;
// Both stop the launch with an error unless every thread concerned comes to the same `line`.
void emu_sync_block(int line);
// Each lane of the warp gives 32 bytes, and then sees those of all.
const char (*emu_exchange(const void *mine, unsigned long nbytes))[32];
}
