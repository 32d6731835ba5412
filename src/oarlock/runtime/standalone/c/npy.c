#include "npy.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAGIC "\x93NUMPY"
#define CUT_OFF "it is cut off"
#define BAD_HEADER "its header is damaged"
#define NO_MEMORY "there is not enough memory"
enum { MAGIC_BYTES = sizeof MAGIC - 1, MOST_HEADER_BYTES = 4096 };
#define MOST_BYTES (UINT64_C(1) << 36)

/* By oarlock_dtype. NumPy saves bfloat16 as two bytes of no type. */
static const char *const codes[] = {"b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "V2", "f4", "f8"};

/* Where the value of a key starts, or "". */
static const char *value_of(const char *header, const char *key) {
  const char *at = strstr(header, key);
  return at ? at + strlen(key) + strspn(at + strlen(key), "'\": ") : "";
}

static const char *parse_dtype(const char *text, oarlock_dtype *dtype) {
  for (int i = 0; *text && i <= OARLOCK_FLOAT64; i++) {
    if (strncmp(text + 1, codes[i], 2) || (text[3] != '\'' && text[3] != '"')) continue;
    *dtype = (oarlock_dtype)i;
    return *text == '>' ? "it is big-endian; convert it with astype" : NULL;
  }
  return *text ? "it holds neither booleans, integers nor real numbers of up to 64 bits" : BAD_HEADER;
}

static const char *parse_shape(const char *text, oarlock_tensor *tensor, uint64_t *bytes) {
  if (*text++ != '(') return BAD_HEADER;
  *bytes = oarlock_dtype_size(tensor->dtype);
  for (tensor->rank = 0; *(text += strspn(text, ", L")) != ')'; tensor->rank++) {
    if (*text < '0' || *text > '9') return BAD_HEADER;
    if (tensor->rank == OARLOCK_MAX_RANK) return "it has more than 16 axes, the limit";
    char *end;
    int64_t size = tensor->shape[tensor->rank] = strtoll(text, &end, 10);
    if (size && *bytes > MOST_BYTES / size) return "it has more than 64 GiB, the limit";
    *bytes *= size;
    text = end;
  }
  return NULL;
}

static const char *read_header(FILE *file, char *header) {
  unsigned char start[MAGIC_BYTES + 2], length[4] = {0};
  if (!fread(start, sizeof start, 1, file) || memcmp(start, MAGIC, MAGIC_BYTES)) {
    return ferror(file) ? strerror(errno) : "it is not a .npy file";
  }
  int version = start[MAGIC_BYTES];
  if (version < 1 || version > 3) return "its version of the .npy format is not 1, 2 or 3";
  if (!fread(length, version == 1 ? 2 : 4, 1, file)) return CUT_OFF;
  size_t size = length[0] | length[1] << 8;
  if (length[2] || length[3] || size >= MOST_HEADER_BYTES) return BAD_HEADER;
  header[size] = '\0';
  return fread(header, 1, size, file) == size ? NULL : CUT_OFF;
}

/* NumPy saves a transposed array as it lies in memory, with the first axis changing fastest. */
static const char *to_row_major(oarlock_tensor *tensor, uint64_t bytes) {
  size_t size = oarlock_dtype_size(tensor->dtype);
  char *from = tensor->data, *to = malloc(bytes + 1);
  if (!to) return NO_MEMORY;
  for (uint64_t element = 0; element < bytes / size; element++) {
    uint64_t rest = element, place = 0;
    for (int axis = 0; axis < tensor->rank; axis++) {
      place = place * tensor->shape[axis] + rest % tensor->shape[axis];
      rest /= tensor->shape[axis];
    }
    memcpy(to + place * size, from + element * size, size);
  }
  free(from);
  tensor->data = to;
  return NULL;
}

static const char *read_array(FILE *file, oarlock_tensor *tensor) {
  char header[MOST_HEADER_BYTES];
  uint64_t bytes;
  const char *failure = read_header(file, header);
  if (failure || (failure = parse_dtype(value_of(header, "descr"), &tensor->dtype))) return failure;
  if ((failure = parse_shape(value_of(header, "shape"), tensor, &bytes))) return failure;
  char order = *value_of(header, "fortran_order");
  if (order != 'T' && order != 'F') return BAD_HEADER;
  if (!(tensor->data = malloc(bytes + 1))) return NO_MEMORY;
  if (fread(tensor->data, 1, bytes, file) != bytes) return ferror(file) ? strerror(errno) : CUT_OFF;
  return order == 'T' ? to_row_major(tensor, bytes) : NULL;
}

const char *npy_read(const char *path, oarlock_tensor *tensor) {
  tensor->data = NULL;
  FILE *file = fopen(path, "rb");
  if (!file) return strerror(errno);
  const char *failure = read_array(file, tensor);
  fclose(file);
  if (failure) {
    free(tensor->data);
    tensor->data = NULL;
  }
  return failure;
}

const char *npy_write(const char *path, const oarlock_tensor *tensor) {
  char header[MOST_HEADER_BYTES];
  size_t bytes = oarlock_dtype_size(tensor->dtype);
  int size = sprintf(header, "{'descr': '%c%s', 'fortran_order': False, 'shape': (", bytes > 1 ? '<' : '|',
                     codes[tensor->dtype]);
  for (int axis = 0; axis < tensor->rank; axis++) {
    size += sprintf(header + size, "%" PRId64 ", ", tensor->shape[axis]);
    bytes *= tensor->shape[axis];
  }
  size += sprintf(header + size, "), }");
  while ((MAGIC_BYTES + 4 + size + 1) % 64) header[size++] = ' ';
  header[size++] = '\n';

  FILE *file = fopen(path, "wb");
  if (!file) return strerror(errno);
  unsigned char version_and_size[] = {1, 0, size & 255, size >> 8};
  fputs(MAGIC, file);
  fwrite(version_and_size, 1, sizeof version_and_size, file);
  fwrite(header, 1, size, file);
  fwrite(tensor->data, 1, bytes, file);
  int has_failed = ferror(file);
  return fclose(file) || has_failed ? strerror(errno) : NULL;
}
