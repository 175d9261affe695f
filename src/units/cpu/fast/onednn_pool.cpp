#include "units/cpu/fast/onednn_pool.h"

#include <oneapi/dnnl/dnnl_threadpool_iface.hpp>

namespace {

using work_function = std::function<void(int, int)>;

thread_local bool is_in_task = false;

void run_task(const void *work, int index, int count) {
  bool was_in_task = is_in_task;
  is_in_task = true;
  (*static_cast<const work_function *>(work))(index, count);
  is_in_task = was_in_task;
}

class lent_pool final : public dnnl::threadpool_interop::threadpool_iface {
public:
  explicit lent_pool(const onednn_pool *lent) : pool(lent) {}
  int get_num_threads() const override { return pool->threads; }
  bool get_in_parallel() const override { return is_in_task; }
  uint64_t get_flags() const override { return 0; }
  void wait() override {}
  void parallel_for(int count, const work_function &work) override {
    pool->spread(pool->context, count, run_task, &work);
  }

private:
  const onednn_pool *pool;
};

} // namespace

int onednn_pool_lend(const onednn_pool *pool, int (*use)(void *context, void *threadpool)) {
  lent_pool lent(pool);
  return use(pool->context, static_cast<dnnl::threadpool_interop::threadpool_iface *>(&lent));
}
