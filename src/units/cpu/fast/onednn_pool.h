// The C++ object through which oneDNN hands out its work.
#pragma once

#ifdef __cplusplus
extern "C" {
#endif

typedef struct onednn_pool {
  int threads;
  // Calls the task for each index below `count`, and returns when all have finished.
  void (*spread)(void *context, int count, void (*task)(const void *work, int index, int count),
                 const void *work);
  void *context;
} onednn_pool;

// Calls `use` with a dnnl::threadpool_interop::threadpool_iface, and returns its result.
int onednn_pool_lend(const onednn_pool *pool, int (*use)(void *context, void *threadpool));

#ifdef __cplusplus
}
#endif
