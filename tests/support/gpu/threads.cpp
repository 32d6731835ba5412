// Runs the threads of a grid as coroutines. A warp runs alone from one barrier to the next, and its lanes one
// after the other, so a missing barrier gives a wrong result every time.
#include "threads.h"

#include <cstdlib>
#include <cstring>
#include <ucontext.h>

emu_dim threadIdx, blockIdx, blockDim, gridDim;

namespace {
enum { DONE = -1, EXCHANGING = -2 };  // other states are the line of a barrier
struct Thread { void *resume[5]; bool exists; int state; unsigned exchanges; } threads[1024], *current;
void *scheduler[5];
const emu_kernel *kernel;
void **arguments;
alignas(16) char slots[2][32][32];

[[gnu::noinline]] void jump(void **to) { __builtin_longjmp(to, 1); }

[[gnu::noinline]] void yield(int state) {
  current->state = state;
  if (!__builtin_setjmp(current->resume)) jump(scheduler);
}

void serve() {
  for (;;) {
    kernel->run(arguments);
    yield(DONE);
  }
}

[[gnu::noinline]] void start() {
  static ucontext_t context;
  getcontext(&context);
  context.uc_stack.ss_size = 1 << 18;
  context.uc_stack.ss_sp = malloc(context.uc_stack.ss_size);
  makecontext(&context, serve, 0);
  current->exists = true;
  setcontext(&context);
}

[[gnu::noinline]] int resume(unsigned number) {
  current = &threads[number];
  threadIdx = {number % blockDim.x, number / blockDim.x % blockDim.y, number / blockDim.x / blockDim.y};
  if (!__builtin_setjmp(scheduler)) current->exists ? jump(current->resume) : start();
  return current->state;
}

// The state that all threads reach next. They must agree.
bool advance(unsigned count, int *state) {
  for (unsigned first = 0; first < count; first += 32) {
    int reached;
    do {
      reached = resume(first);
      for (unsigned lane = 1; lane < 32 && first + lane < count; lane++)
        if (resume(first + lane) != reached) return false;
    } while (reached == EXCHANGING && first + 32 <= count);
    if (reached == EXCHANGING || (first && reached != *state)) return false;
    *state = reached;
  }
  return true;
}
}  // namespace

void emu_sync_block(int line) { yield(line); }

const char (*emu_exchange(const void *mine, unsigned long nbytes))[32] {
  auto turn = slots[current->exchanges++ % 2];
  memcpy(turn[(current - threads) % 32], mine, nbytes);
  yield(EXCHANGING);
  return turn;
}

bool emu_launch(const emu_kernel *chosen, emu_dim grid, emu_dim block, void **given) {
  kernel = chosen, arguments = given, gridDim = grid, blockDim = block;
  unsigned count = block.x * block.y * block.z;
  for (unsigned number = 0; number < count; number++) threads[number].exchanges = 0;
  for (unsigned long left = 1ul * grid.x * grid.y * grid.z; left--;) {  // backwards: blocks have no order
    blockIdx = {unsigned(left % grid.x), unsigned(left / grid.x % grid.y), unsigned(left / grid.x / grid.y)};
    for (int state = 0; state != DONE;)
      if (!advance(count, &state)) return false;
  }
  return true;
}
