/* NumPy's .npy files, for the example. Each function returns NULL, or why it failed. */
#ifndef OARLOCK_NPY_H
#define OARLOCK_NPY_H
#include "oarlock.h"

/* On success the tensor's data is the caller's to free(). */
const char *npy_read(const char *path, oarlock_tensor *tensor);
const char *npy_write(const char *path, const oarlock_tensor *tensor);
#endif
