// Locks, a pool of threads, and the clock.
#pragma once

#include "base/status.h"

typedef struct mutex mutex;

tn_status mutex_create(mutex **lock);
void mutex_destroy(mutex *lock); // takes NULL
void mutex_lock(mutex *lock);
void mutex_unlock(mutex *lock);
// The one lock of the whole process, for libraries whose own state has none. A fork's child finds it free.
mutex *process_lock(void);

typedef struct condition_variable condition_variable;

tn_status condition_create(condition_variable **changed);
void condition_destroy(condition_variable *changed); // takes NULL
// Lets go of the lock until it is woken, or until clock_seconds reaches `deadline`, which may be INFINITY. It
// may also return for no reason.
void condition_wait(condition_variable *changed, mutex *lock, double deadline);
void condition_wake_all(condition_variable *changed);

typedef struct thread_handle thread_handle;

tn_status thread_start(void (*run)(void *context), void *context, thread_handle **started);
// Each frees the handle, and takes NULL. The second leaves the thread running.
void thread_join(thread_handle *started);
void thread_detach(thread_handle *started);

typedef struct thread_pool thread_pool;

// `threads` counts the calling thread; 0 means one for each core that the process may use.
tn_status thread_pool_create(int threads, thread_pool **pool);
void thread_pool_destroy(thread_pool *pool); // takes NULL
int thread_pool_size(const thread_pool *pool);

// Calls `work` on ranges that cover [0, count), each of `grain` items or more but for the last, and returns
// when all are done. `worker` is below thread_pool_size, and no two ranges run at once with the same one.
// Any thread may call this. With a NULL or busy pool, the caller does all the work.
void parallel_for(thread_pool *pool, int64_t count, int64_t grain,
                  void (*work)(void *context, int64_t begin, int64_t end, int worker), void *context);

// Not 0, and another in the child of a fork. It makes no system call.
uint32_t process_id(void);

// Monotonic.
double clock_seconds(void);
