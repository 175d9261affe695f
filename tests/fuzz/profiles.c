#include "profiles.h"
#include "harness.h"
#include "runtime/pipeline/profiles.h"

static const tn_port ports[] = {{"x", TN_TYPE_F32, {4, {-1, 3, -1, -1}}, {"n", NULL, "h", "w"}},
                                {"ids", TN_TYPE_I64, {2, {-1, -1}}, {"n", "seq"}},
                                {"any", TN_TYPE_U8, {1, {-1}}}};

static const tn_graph *model(void) {
  static tn_graph *graph;
  tn_graph_info info = {.input_count = COUNT_OF(ports)};
  if (!graph) HOLDS(graph_create_derived(NULL, &info, ports, NULL, NULL, &graph) == TN_OK);
  return graph;
}

typedef struct expansion {
  const tn_compile_desc *desc;
  arena memory;
} expansion;

static tn_status expand(void *context) {
  expansion *e = context;
  profile_list profiles = {0};
  TRY(profiles_expand(model(), e->desc, &e->memory, &profiles));
  HOLDS(profiles.count || e->desc->just_in_time);
  for (size_t i = 0; i < profiles.count; i++) {
    const tn_shape *shapes = profiles.items[i];
    uint64_t bytes;
    for (size_t input = 0; input < COUNT_OF(ports); input++)
      HOLDS(shapes[input].rank == ports[input].shape.rank &&
            tensor_bytes(ports[input].type, &shapes[input], &bytes) == TN_OK);
    HOLDS(shapes[0].dims[1] == 3);
  }
  return TN_OK;
}

void check_profiles(const tn_compile_desc *desc) {
  expansion e = {desc};
  SUCCEEDS(arena_guard(expand, &e));
  arena_free(&e.memory);
}
