/* Runs the model on .npy files: ./example [-t THREADS] INPUT.npy... OUTPUT.npy... */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "model.h"
#include "npy.h"

static const oarlock_model *const model = &OARLOCK_MODEL; /* the Makefile names it */

static void list_ports(const char *kind, const oarlock_port *ports, int count) {
  for (int i = 0; i < count; i++) {
    fprintf(stderr, "  %s %s: %s[", kind, ports[i].label, oarlock_dtype_name(ports[i].dtype));
    for (int axis = 0; axis < ports[i].rank; axis++) {
      fprintf(stderr, "%s%" PRId64, axis ? ", " : "", ports[i].shape[axis]);
    }
    fputs("]\n", stderr);
  }
}

static int show_usage(void) {
  fprintf(stderr, "usage: example [-t THREADS] FILE.npy...\nTHREADS is from 1 to %d. Name a file for each of:\n",
          OARLOCK_MAX_THREADS);
  list_ports("input", model->inputs, model->input_count);
  list_ports("output", model->outputs, model->output_count);
  return 2;
}

static int file_error(const char *verb, const char *path, const char *cause) {
  fprintf(stderr, "error: cannot %s ", verb);
  for (; *path; path++) fputc((unsigned char)*path < ' ' || *path == 127 ? '?' : *path, stderr);
  fprintf(stderr, ": %s\n", cause);
  return 1;
}

static int run_on_files(oarlock_session *session, oarlock_tensor *tensors, char **paths) {
  int inputs = model->input_count, all = inputs + model->output_count;
  const char *failure;
  for (int i = 0; i < inputs; i++) {
    if ((failure = npy_read(paths[i], &tensors[i]))) return file_error("read", paths[i], failure);
  }
  if (oarlock_run(session, tensors, tensors + inputs) != 0) {
    fprintf(stderr, "error: %s\n", oarlock_error(session));
    return 1;
  }
  for (int i = inputs; i < all; i++) {
    if ((failure = npy_write(paths[i], &tensors[i]))) return file_error("write", paths[i], failure);
  }
  return 0;
}

int main(int argc, char **argv) {
  int count = model->input_count + model->output_count, first = 1;
  long threads = 0;
  if (argc > 2 && !strcmp(argv[1], "-t")) {
    char *end;
    threads = strtol(argv[2], &end, 10);
    if (*end || threads < 1 || threads > OARLOCK_MAX_THREADS) return show_usage();
    first = 3;
  }
  if (argc - first != count) return show_usage();

  oarlock_session *session = oarlock_open(model, (int)threads);
  oarlock_tensor *tensors = calloc(count + 1, sizeof *tensors);
  int status = 1;
  if (session && tensors) {
    status = run_on_files(session, tensors, argv + first);
    for (int i = 0; i < count; i++) free(tensors[i].data);
  } else {
    fputs("error: out of memory\n", stderr);
  }
  free(tensors);
  oarlock_close(session);
  return status;
}
