#define _GNU_SOURCE // for sched_getaffinity
#include "base/thread.h"

#include "base/number.h"

#include <math.h>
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
// Waking a thread takes longer than a small layer, and a model's layers come in a row. So an idle thread
// watches for this long before it sleeps: first on its core, then offering the core to others.
#define SPIN_SECONDS 30e-6
#define WATCH_SECONDS 300e-6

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

struct condition_variable {
  pthread_cond_t handle;
};

tn_status condition_create(condition_variable **changed) {
  *changed = malloc(sizeof **changed);
  if (*changed && pthread_cond_init(&(*changed)->handle, NULL) == 0) return TN_OK;
  free(*changed);
  *changed = NULL;
  return fail(TN_ERROR_MEMORY, "the host has no memory left for a lock");
}

void condition_destroy(condition_variable *changed) {
  if (changed) pthread_cond_destroy(&changed->handle);
  free(changed);
}

// Not every system can wait on the monotonic clock. Short waits keep a change of the date from mattering.
void condition_wait(condition_variable *changed, mutex *lock, double deadline) {
  if (isinf(deadline)) {
    pthread_cond_wait(&changed->handle, &lock->handle);
    return;
  }
  struct timespec end;
  clock_gettime(CLOCK_REALTIME, &end);
  int64_t nanoseconds = end.tv_nsec + (int64_t)(fmax(0, fmin(deadline - clock_seconds(), 1)) * 1e9);
  end.tv_sec += nanoseconds / 1000000000;
  end.tv_nsec = (long)(nanoseconds % 1000000000);
  pthread_cond_timedwait(&changed->handle, &lock->handle, &end);
}

void condition_wake_all(condition_variable *changed) { pthread_cond_broadcast(&changed->handle); }

static bool spawn(void *(*run)(void *argument), void *argument, pthread_t *handle) {
  pthread_attr_t attributes;
  if (pthread_attr_init(&attributes) != 0) return false;
  pthread_attr_setstacksize(&attributes, STACK_BYTES);
#if defined(_WIN32)
  bool has_started = pthread_create(handle, &attributes, run, argument) == 0;
#else
  // Threads inherit the mask, and the application's signals are not ours to take.
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  bool has_started = pthread_create(handle, &attributes, run, argument) == 0;
  pthread_sigmask(SIG_SETMASK, &before, NULL);
#endif
  pthread_attr_destroy(&attributes);
  return has_started;
}

struct thread_handle {
  pthread_t handle;
};

typedef struct thread_task {
  void (*run)(void *context);
  void *context;
} thread_task;

static void *run_task(void *argument) {
  thread_task task = *(thread_task *)argument;
  free(argument);
  task.run(task.context);
  return NULL;
}

tn_status thread_start(void (*run)(void *context), void *context, thread_handle **started) {
  *started = malloc(sizeof **started);
  thread_task *task = malloc(sizeof *task);
  if (task) *task = (thread_task){run, context};
  if (*started && task && spawn(run_task, task, &(*started)->handle)) return TN_OK;
  free(task);
  free(*started);
  *started = NULL;
  return fail(TN_ERROR_MEMORY, "the system can't start another thread");
}

void thread_join(thread_handle *started) {
  if (started) pthread_join(started->handle, NULL);
  free(started);
}

void thread_detach(thread_handle *started) {
  if (started) pthread_detach(started->handle);
  free(started);
}

typedef struct pool_job {
  void (*work)(void *context, int64_t begin, int64_t end, int worker);
  void *context;
  int64_t count, range_items, ranges;
  _Atomic int64_t next_range;
} pool_job;

struct thread_pool {
  int size;
  atomic_bool busy;
  _Atomic(pool_job *) job; // NULL once every range has been taken
  atomic_uint posts;       // counts the jobs, and the closing
  atomic_uint joined;      // threads that may be inside the job
  atomic_int numbered;     // threads that have taken a worker number
  atomic_bool closing;
  atomic_int sleepers;       // on `job_posted`
  atomic_bool poster_sleeps; // on `job_left`
  pthread_mutex_t lock;
  pthread_cond_t job_posted, job_left;
  pthread_t threads[];
};

static void take_ranges(pool_job *job, int worker) {
  for (int64_t range = job->next_range++; range < job->ranges; range = job->next_range++) {
    int64_t begin = range * job->range_items;
    job->work(job->context, begin, begin + min_i64(job->range_items, job->count - begin), worker);
  }
}

// False if the counter still has `value` when the watch ends.
static bool watch_for_change(const atomic_uint *counter, unsigned value) {
  for (double start = clock_seconds(); *counter == value;) {
    double waited = clock_seconds() - start;
    if (waited > WATCH_SECONDS) return false;
    if (waited > SPIN_SECONDS) sched_yield();
#if defined(__x86_64__)
    __builtin_ia32_pause();
#endif
  }
  return true;
}

static void wait_for_post(thread_pool *pool, unsigned seen) {
  if (watch_for_change(&pool->posts, seen)) return;
  pthread_mutex_lock(&pool->lock);
  pool->sleepers++;
  while (pool->posts == seen) pthread_cond_wait(&pool->job_posted, &pool->lock);
  pool->sleepers--;
  pthread_mutex_unlock(&pool->lock);
}

static void wake(thread_pool *pool, pthread_cond_t *awaited, int64_t threads) {
  // A thread that has said that it sleeps holds the lock until it does.
  pthread_mutex_lock(&pool->lock);
  pthread_mutex_unlock(&pool->lock);
  if (threads >= pool->size - 1)
    pthread_cond_broadcast(awaited);
  else
    while (threads-- > 0) pthread_cond_signal(awaited);
}

static void *serve(void *argument) {
  thread_pool *pool = argument;
  int worker = ++pool->numbered;
  for (unsigned seen = pool->posts; !pool->closing; seen = pool->posts) {
    // Joining comes before looking, so the poster can't leave with a job that this thread has seen.
    pool->joined++;
    pool_job *job = pool->job;
    if (job) take_ranges(job, worker);
    if (--pool->joined == 0 && pool->poster_sleeps) wake(pool, &pool->job_left, 1);
    wait_for_post(pool, seen);
  }
  return NULL;
}

#if !defined(_WIN32)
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
#endif

static int64_t usable_cores(void) {
#if defined(_WIN32)
  return pthread_num_processors_np();
#else
  int64_t cores = sysconf(_SC_NPROCESSORS_ONLN);
#if defined(__linux__)
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) cores = CPU_COUNT(&allowed);
#endif
  return max_i64(1, min_i64(cores, core_quota()));
#endif
}

// Stops early if the system refuses a thread: fewer of them give the same results.
static void start_threads(thread_pool *pool, int wanted) {
  while (pool->size < wanted && spawn(serve, pool, &pool->threads[pool->size - 1])) pool->size++;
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
  pool->closing = true;
  pool->posts++;
  wake(pool, &pool->job_posted, pool->size);
  for (int i = 0; i < pool->size - 1; i++) pthread_join(pool->threads[i], NULL);
  pthread_cond_destroy(&pool->job_posted);
  pthread_cond_destroy(&pool->job_left);
  pthread_mutex_destroy(&pool->lock);
  free(pool);
}

int thread_pool_size(const thread_pool *pool) { return pool ? pool->size : 1; }

static void wait_until_left(thread_pool *pool) {
  unsigned joined = pool->joined;
  while (joined && watch_for_change(&pool->joined, joined)) joined = pool->joined;
  if (!joined) return;
  pthread_mutex_lock(&pool->lock);
  pool->poster_sleeps = true;
  while (pool->joined) pthread_cond_wait(&pool->job_left, &pool->lock);
  pool->poster_sleeps = false;
  pthread_mutex_unlock(&pool->lock);
}

static void share_job(thread_pool *pool, pool_job *job) {
  pool->job = job;
  pool->posts++;
  if (pool->sleepers) wake(pool, &pool->job_posted, job->ranges - 1);
  take_ranges(job, 0);
  pool->job = NULL;
  wait_until_left(pool);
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

typedef struct process_state {
  uint32_t id;
  mutex lock;
} process_state;

static process_state process;

static void start_process(void) {
  process = (process_state){(uint32_t)getpid(), {PTHREAD_MUTEX_INITIALIZER}};
}

static void follow_forks(void) {
  start_process();
#if !defined(_WIN32)
  pthread_atfork(NULL, NULL, start_process);
#endif
}

static process_state *own_process(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, follow_forks);
  return &process;
}

uint32_t process_id(void) { return own_process()->id; }
mutex *process_lock(void) { return &own_process()->lock; }

double clock_seconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
