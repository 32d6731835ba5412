/* Resamples pixels of four bytes into planes. resize.py works out the taps, and does the same on NumPy. */
#include <stdint.h>

#define INLINE static inline __attribute__((always_inline))
#define RUN 32 /* pixels; compilers vectorise loops of a fixed length at -O2 */

typedef int32_t pixel __attribute__((vector_size(16), aligned(4)));

/* `where` and `weights` are [new pixel][tap]. */
typedef struct {
  int64_t size, taps;
  const int64_t *where;
  const int32_t *weights;
} axis;

INLINE void blend_columns(const uint8_t *old, axis columns, int64_t taps, pixel *restrict line) {
  for (int64_t x = 0; x < columns.size; x++, columns.where += taps, columns.weights += taps) {
    pixel sum = {0};
#pragma GCC unroll 4
    for (int64_t tap = 0; tap < taps; tap++) {
      const uint8_t *bytes = old + 4 * columns.where[tap];
      sum += (pixel){bytes[0], bytes[1], bytes[2], bytes[3]} * columns.weights[tap];
    }
    line[x] = sum;
  }
}

/* Rounds where OpenCV does. */
INLINE void blend_two_rows(int32_t *const *lines, const int32_t *weights, int64_t first, uint8_t *restrict run) {
  const int32_t *above = lines[0] + first, *below = lines[1] + first, upper = weights[0], lower = weights[1];
  for (int i = 0; i < 4 * RUN; i++)
    run[i] = (((above[i] >> 4) * upper >> 16) + ((below[i] >> 4) * lower >> 16) + 2) >> 2;
}

INLINE void blend_rows(int32_t *const *lines, const int32_t *weights, int64_t taps, float scale, int64_t first,
                       uint8_t *restrict run) {
  float sums[4 * RUN];
  for (int i = 0; i < 4 * RUN; i++) sums[i] = 0.5f + lines[0][first + i] * (weights[0] * scale);
  for (int64_t tap = 1; tap < taps; tap++)
    for (int i = 0; i < 4 * RUN; i++) sums[i] += lines[tap][first + i] * (weights[tap] * scale);
  for (int i = 0; i < 4 * RUN; i++) {
    int32_t rounded = sums[i], positive = rounded < 0 ? 0 : rounded;
    run[i] = positive > 255 ? 255 : positive;
  }
}

INLINE void separate(const uint8_t *run, uint8_t *restrict a, uint8_t *restrict b, uint8_t *restrict c) {
  for (int x = 0; x < RUN; x++) {
    uint32_t bytes = ((const uint32_t *)run)[x];
    a[x] = bytes, b[x] = bytes >> 8, c[x] = bytes >> 16;
  }
}

/* `new` is three planes, whose rows have `pitch` pixels: the width, rounded up to whole runs.
 * `ring` has such a row for each tap of `rows`, and keeps the last old rows, blended along their columns.
 * A `scale` takes out the fixed point of both axes' weights. Without one, the filter is OpenCV's linear one. */
void resample(const uint8_t *old, int64_t row_bytes, int64_t pitch, const axis *columns, const axis *rows,
              float scale, int32_t *ring, int32_t **lines, uint8_t *new) {
  const int64_t taps = rows->taps, plane = rows->size * pitch;
  for (int64_t y = 0, newest = -1; y < rows->size; y++, new += pitch) {
    for (int64_t tap = 0; tap < taps; tap++) {
      const int64_t row = rows->where[y * taps + tap];
      pixel *line = (pixel *)(lines[tap] = ring + row % taps * 4 * pitch);
      if (row <= newest) continue;
      newest = row;
      if (columns->taps == 2) blend_columns(old + row * row_bytes, *columns, 2, line);
      else if (columns->taps == 4) blend_columns(old + row * row_bytes, *columns, 4, line);
      else blend_columns(old + row * row_bytes, *columns, columns->taps, line);
    }
    for (int64_t x = 0; x < pitch; x += RUN) {
      uint8_t run[4 * RUN] __attribute__((aligned(4)));
      if (scale) blend_rows(lines, rows->weights + y * taps, taps, scale, 4 * x, run);
      else blend_two_rows(lines, rows->weights + y * taps, 4 * x, run);
      separate(run, new + x, new + plane + x, new + 2 * plane + x);
    }
  }
}
