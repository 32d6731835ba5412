/* The process's one thread pool, and the runner that enters generated code.
 *
 * The caller works too. Each thread starts on its own share of a loop, so that it meets the same rows in
 * layer after layer, then helps with the others' shares. A caller that finds the pool busy works alone. */
#define _POSIX_C_SOURCE 200809L
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <time.h>

#include "context.h"

enum { MAX_THREADS = 256, CHUNKS_PER_THREAD = 16, SPIN_NANOSECONDS = 200000 };

/* `door` holds the number of the job, whether workers may still join it, and how many are inside. */
#define JOB_STEP (UINT64_C(1) << 32)
#define OPEN (UINT64_C(1) << 31)
#define INSIDE (OPEN - 1)

static struct {
  _Alignas(64) _Atomic uint64_t door;
  ol_context *context;
  ol_task task;
  const void *closure;
  int64_t count, chunk, threads;
  uint64_t float_mode;
} job;
static struct { _Alignas(64) _Atomic int64_t next; } shares[MAX_THREADS];
static _Alignas(64) atomic_int busy, sleepers;
static int64_t workers; /* guarded by `busy` */
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t wake = PTHREAD_COND_INITIALIZER;
static pthread_once_t fork_handler = PTHREAD_ONCE_INIT;

#if defined(__x86_64__)
#define FLUSH_DENORMALS 0x8040
static uint64_t float_mode(void) { return __builtin_ia32_stmxcsr(); }
static void set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr((unsigned)mode); }
static void relax(void) { __builtin_ia32_pause(); }
#elif defined(__aarch64__)
#define FLUSH_DENORMALS (1 << 24)
static uint64_t float_mode(void) { uint64_t mode; __asm__ volatile("mrs %0, fpcr" : "=r"(mode)); return mode; }
static void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
static void relax(void) { __asm__ volatile("yield"); }
#else
#define FLUSH_DENORMALS 0
static uint64_t float_mode(void) { return 0; }
static void set_float_mode(uint64_t mode) { (void)mode; }
static void relax(void) {}
#endif

int64_t ol_now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return time.tv_sec * INT64_C(1000000000) + time.tv_nsec;
}

static int64_t share_start(int64_t share) { return (job.count * share + job.threads - 1) / job.threads; }

static void work(int64_t worker) {
  for (int64_t visited = 0; visited < job.threads; visited++) {
    int64_t share = (worker + visited) % job.threads, end = share_start(share + 1), begin;
    while ((begin = atomic_fetch_add_explicit(&shares[share].next, job.chunk, memory_order_relaxed)) < end) {
      job.task(job.context, job.closure, begin, begin + job.chunk < end ? begin + job.chunk : end, worker);
    }
  }
}

static int is_new_job(uint64_t door, uint64_t last) { return door / JOB_STEP != last; }

static uint64_t await_job(uint64_t last, int spin) {
  uint64_t door;
  for (int64_t deadline = ol_now() + SPIN_NANOSECONDS; spin && ol_now() < deadline;) {
    for (int turn = 0; turn < 64; turn++, relax()) {
      if (is_new_job(door = atomic_load(&job.door), last)) return door;
    }
  }
  pthread_mutex_lock(&mutex);
  sleepers++;
  while (!is_new_job(door = atomic_load(&job.door), last)) pthread_cond_wait(&wake, &mutex);
  sleepers--;
  pthread_mutex_unlock(&mutex);
  return door;
}

static void *serve(void *argument) {
  int64_t worker = (intptr_t)argument;
  int wanted = 1;
  for (uint64_t door = 0;;) {
    door = await_job(door / JOB_STEP, wanted);
    while ((door & OPEN) && !atomic_compare_exchange_weak(&job.door, &door, door + 1)) {}
    if (!(door & OPEN)) continue;
    if ((wanted = worker < job.threads)) {
      if (float_mode() != job.float_mode) set_float_mode(job.float_mode);
      work(worker);
    }
    job.door--;
  }
  return 0;
}

/* Threads do not survive a fork, and the locks may have been held by one of them. */
static void reset_in_child(void) {
  workers = 0;
  job.door = 0;
  busy = sleepers = 0;
  pthread_mutex_init(&mutex, 0);
  pthread_cond_init(&wake, 0);
}

static void register_fork_handler(void) { pthread_atfork(0, 0, reset_in_child); }

/* If the system refuses a thread, the others take its share. Signals stay with the host's threads. */
static void hire(int64_t wanted) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setdetachstate(&attributes, PTHREAD_CREATE_DETACHED);
  pthread_attr_setstacksize(&attributes, 2 << 20);
  pthread_t thread;
  while (workers < wanted && !pthread_create(&thread, &attributes, serve, (void *)(intptr_t)(workers + 1))) {
    workers++;
  }
  pthread_attr_destroy(&attributes);
  pthread_sigmask(SIG_SETMASK, &before, 0);
}

void ol_parallel(ol_context *context, ol_task task, const void *closure, int64_t count) {
  pthread_once(&fork_handler, register_fork_handler);
  if (atomic_exchange(&busy, 1)) {
    task(context, closure, 0, count, 0);
    return;
  }
  int64_t threads = context->threads < MAX_THREADS ? context->threads : MAX_THREADS;
  if (workers < threads - 1) hire(threads - 1);
  job.context = context, job.task = task, job.closure = closure;
  job.count = count, job.threads = threads, job.float_mode = float_mode();
  job.chunk = 1 + count / (threads * CHUNKS_PER_THREAD);
  for (int64_t share = 0; share < threads; share++) {
    atomic_store_explicit(&shares[share].next, share_start(share), memory_order_relaxed);
  }
  job.door += JOB_STEP + OPEN;
  if (sleepers) {
    pthread_mutex_lock(&mutex);
    pthread_cond_broadcast(&wake);
    pthread_mutex_unlock(&mutex);
  }
  work(0);
  job.door -= OPEN;
  for (int64_t turn = 0; job.door & INSIDE; turn++) {
    if (turn < 4096) relax(); else sched_yield(); /* the worker may need this core */
  }
  atomic_store_explicit(&busy, 0, memory_order_release);
}

/* laps[0] is when the last lap ended. The time since then goes to `launch`, unless that is negative. */
void ol_record_lap(ol_context *context, int64_t launch) {
  int64_t time = ol_now();
  if (launch >= 0) context->laps[1 + launch] += time - context->laps[0];
  context->laps[0] = time;
}

typedef void (*ol_entry)(ol_context *context, const int64_t *sizes, void *const *pointers);

/* Denormals can cost a hundred cycles an operation, so models run with them flushed to zero. */
void ol_run(ol_context *context, ol_entry entry, const int64_t *sizes, void *const *pointers) {
  uint64_t before = float_mode();
  set_float_mode(before | FLUSH_DENORMALS);
  entry(context, sizes, pointers);
  set_float_mode(before);
}
