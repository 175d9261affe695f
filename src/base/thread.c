#define _GNU_SOURCE // for sched_getaffinity
#include "base/thread.h"

#include "base/number.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

#define MAX_THREADS 1024
// The shader compiler recurses deeply, and some C libraries give threads little stack.
#define STACK_BYTES ((size_t)8 << 20)
// Enough that a slow thread holds up little of the work.
#define RANGES_PER_THREAD 16

struct mutex {
  pthread_mutex_t handle;
};

tn_status mutex_create(mutex **lock) {
  *lock = malloc(sizeof **lock);
  if (*lock && pthread_mutex_init(&(*lock)->handle, NULL) == 0) return TN_OK;
  free(*lock);
  *lock = NULL;
  return fail(TN_ERROR_MEMORY, "the host has no memory left for a lock");
}

void mutex_destroy(mutex *lock) {
  if (lock) pthread_mutex_destroy(&lock->handle);
  free(lock);
}

void mutex_lock(mutex *lock) { pthread_mutex_lock(&lock->handle); }
void mutex_unlock(mutex *lock) { pthread_mutex_unlock(&lock->handle); }

typedef struct pool_job {
  void (*work)(void *context, int64_t begin, int64_t end, int worker);
  void *context;
  int64_t count, range_items, ranges;
  _Atomic int64_t next_range;
} pool_job;

struct thread_pool {
  int size;
  atomic_bool busy;
  pthread_mutex_t lock; // guards all below
  pthread_cond_t job_posted, job_left;
  pool_job *job; // NULL once every range has been taken
  int joined;    // threads that are inside the job
  int numbered;  // threads that have taken a worker number
  bool closing;
  pthread_t threads[];
};

static void take_ranges(pool_job *job, int worker) {
  for (int64_t range = job->next_range++; range < job->ranges; range = job->next_range++) {
    int64_t begin = range * job->range_items;
    job->work(job->context, begin, begin + min_i64(job->range_items, job->count - begin), worker);
  }
}

static void *serve(void *argument) {
  thread_pool *pool = argument;
  pthread_mutex_lock(&pool->lock);
  int worker = ++pool->numbered;
  while (!pool->closing) {
    pool_job *job = pool->job;
    if (!job) {
      pthread_cond_wait(&pool->job_posted, &pool->lock);
      continue;
    }
    pool->joined++;
    pthread_mutex_unlock(&pool->lock);
    take_ranges(job, worker);
    pthread_mutex_lock(&pool->lock);
    pool->job = NULL;
    if (--pool->joined == 0) pthread_cond_signal(&pool->job_left);
  }
  pthread_mutex_unlock(&pool->lock);
  return NULL;
}

// A container may see all of the machine's cores and have time on only a few.
static int64_t core_quota(void) {
  char line[64] = "";
  FILE *file = fopen("/sys/fs/cgroup/cpu.max", "re");
  if (!file) return MAX_THREADS;
  bool was_read = fgets(line, sizeof line, file) != NULL;
  (void)fclose(file);
  char *rest;
  int64_t quota = strtoll(line, &rest, 10);
  int64_t period = strtoll(rest, NULL, 10);
  return was_read && quota > 0 && period > 0 ? divide_up(quota, period) : MAX_THREADS;
}

static int64_t usable_cores(void) {
  int64_t cores = sysconf(_SC_NPROCESSORS_ONLN);
#if defined(__linux__)
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
#endif
  return max_i64(1, min_i64(cores, core_quota()));
}

// Stops early if the system refuses a thread: fewer of them give the same results.
static void start_threads(thread_pool *pool, int wanted) {
  pthread_attr_t attributes;
  if (pthread_attr_init(&attributes) != 0) return;
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
  // Threads inherit the mask, and the application's signals are not ours to take.
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  while (pool->size < wanted && pthread_create(&pool->threads[pool->size - 1], &attributes, serve, pool) == 0)
    pool->size++;
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  pthread_attr_destroy(&attributes);
}

tn_status thread_pool_create(int threads, thread_pool **pool) {
  *pool = NULL;
  if (threads < 0) return fail(TN_ERROR_ARGUMENT, "the thread count is %d. Give 0 or more.", threads);
  int wanted = (int)min_i64(threads ? threads : usable_cores(), MAX_THREADS);
  thread_pool *made = malloc(sizeof *made + (size_t)wanted * sizeof(pthread_t));
  if (!made) return fail(TN_ERROR_MEMORY, "the host has no memory left for a pool of threads");
  *made = (thread_pool){.size = 1,
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .job_posted = PTHREAD_COND_INITIALIZER,
                        .job_left = PTHREAD_COND_INITIALIZER};
  start_threads(made, wanted);
  *pool = made;
  return TN_OK;
}

void thread_pool_destroy(thread_pool *pool) {
  if (!pool) return;
  pthread_mutex_lock(&pool->lock);
  pool->closing = true;
  pthread_cond_broadcast(&pool->job_posted);
  pthread_mutex_unlock(&pool->lock);
  for (int i = 0; i < pool->size - 1; i++) pthread_join(pool->threads[i], NULL);
  pthread_cond_destroy(&pool->job_posted);
  pthread_cond_destroy(&pool->job_left);
  pthread_mutex_destroy(&pool->lock);
  free(pool);
}

int thread_pool_size(const thread_pool *pool) { return pool ? pool->size : 1; }

static void share_job(thread_pool *pool, pool_job *job) {
  pthread_mutex_lock(&pool->lock);
  pool->job = job;
  pthread_mutex_unlock(&pool->lock);
  for (int64_t i = 1; i < min_i64(job->ranges, pool->size); i++) pthread_cond_signal(&pool->job_posted);
  take_ranges(job, 0);
  pthread_mutex_lock(&pool->lock);
  pool->job = NULL;
  while (pool->joined) pthread_cond_wait(&pool->job_left, &pool->lock);
  pthread_mutex_unlock(&pool->lock);
}

void parallel_for(thread_pool *pool, int64_t count, int64_t grain,
                  void (*work)(void *context, int64_t begin, int64_t end, int worker), void *context) {
  if (count <= 0) return;
  int64_t threads = thread_pool_size(pool);
  int64_t range_items = max_i64(grain, divide_up(count, threads * RANGES_PER_THREAD));
  if (threads == 1 || range_items >= count || atomic_exchange(&pool->busy, true)) {
    work(context, 0, count, 0);
    return;
  }
  share_job(pool, &(pool_job){work, context, count, range_items, divide_up(count, range_items)});
  pool->busy = false;
}

double clock_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
