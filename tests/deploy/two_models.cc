// Threads share two copies of the demo model, with a session each. Every result must equal that of one thread.
#include <cassert>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <thread>
#include <vector>

static std::vector<float> run(oarlock_session *session, int64_t width) {
  std::vector<float> pixels(3 * 32 * width);
  for (size_t i = 0; i < pixels.size(); i++) pixels[i] = std::sin(i);
  oarlock_tensor x = {OARLOCK_FLOAT32, 4, {1, 3, 31, width}, pixels.data()}, y;
  assert(oarlock_run(session, &x, &y) == -1 && !y.data && std::strstr(oarlock_error(session), "[1, 3, 31, "));
  x.shape[2] = 32;
  assert(oarlock_run(session, &x, &y) == 0 && !*oarlock_error(session));
  assert(y.dtype == OARLOCK_FLOAT32 && y.rank == 3 && y.shape[1] == (width + 3) / 4);
  std::vector<float> result((float *)y.data, (float *)y.data + y.shape[1] * y.shape[2]);
  std::free(y.data);
  return result;
}

static void compare(const oarlock_model *model, int64_t first_width) {
  oarlock_session *alone = oarlock_open(&digits_model, 1), *shared = oarlock_open(model, 3);
  for (int64_t width : {first_width, first_width * 3, first_width / 2}) {
    std::vector<float> wanted = run(alone, width), got = run(shared, width);
    for (size_t i = 0; i < wanted.size(); i++) assert(std::fabs(wanted[i] - got[i]) < 1e-5);
  }
  oarlock_close(alone);
  oarlock_close(shared);
}

int main() {
  assert(!oarlock_open(&digits_model, -1) && !std::strcmp(other_model.inputs[0].name, "x"));
  std::vector<std::thread> threads;
  for (int i = 0; i < 4; i++) threads.emplace_back(compare, i % 2 ? &digits_model : &other_model, 20 + 7 * i);
  for (std::thread &thread : threads) thread.join();
}
