#include "units/vulkan/kernels/team.h"

#include "base/number.h"
#include "units/vulkan/kernels/wide.h"

// A core hides the latency of memory with about this many threads.
#define THREADS_PER_CORE 512
#define MANY_TRIPS 8

static team device_team(const shader *s, int64_t places, int64_t taps, bool adjacent, int64_t most_trips,
                        bool are_words) {
  team t = {.size = 1, .threads = are_words ? usual_threads(s) : 128};
  int64_t enough = (int64_t)s->caps->cores * THREADS_PER_CORE;
  // Where the places are the neighbours, a run of them must stay side by side in the workgroup.
  int64_t largest = adjacent || places < 8 ? t.threads : t.threads / 8;
  while (t.size < largest && t.size < taps) {
    bool scattered = adjacent && t.size < 32;
    bool idle = places * t.size < enough && taps > t.size * (adjacent ? 4 : 9);
    if (!scattered && !idle && taps <= t.size * most_trips) break;
    t.size *= 2;
  }
  // A shorter run wastes part of each line, which costs an idle device less than many trips do.
  while (!adjacent && t.size >= largest && 2 * t.size < t.threads && places * t.size < enough &&
         taps > t.size * MANY_TRIPS)
    t.size *= 2;
  while (t.threads > max_i64(t.size * (adjacent ? 1 : 8), 128) &&
         places * t.size < t.threads * s->caps->cores * 2)
    t.threads /= 2;
  return t;
}

// A loop has one workgroup, so teams grow only to fill that.
static team loop_team(const shader *s, int64_t places, int64_t taps) {
  team t = {.size = 1, .threads = usual_threads(s)};
  while (2 * t.size * places <= t.threads && 2 * t.size < taps) t.size *= 2;
  return t;
}

team define_team(shader *s, int64_t places, int64_t taps, bool adjacent, int64_t most_trips, bool are_words) {
  team t =
      s->homes ? loop_team(s, places, taps) : device_team(s, places, taps, adjacent, most_trips, are_words);
  t.groups = divide_up(places, t.threads / t.size);

  uint32_t subgroup = s->caps->subgroup_size;
  s->full_subgroups = t.size > 1 && adjacent && are_words && subgroup && t.threads % subgroup == 0;
  s->serial_loads = divide_up(taps, t.size) * max_i64(s->step->gates, 1);
  if (t.size > (s->full_subgroups ? subgroup : 1))
    s->team_bytes =
        t.threads * max_i64(s->step->gates, adjacent ? 1 : natural_lanes(s)) * (are_words ? 4 : 16);
  shader_setting(s, "TEAM", t.size);
  shader_setting(s, "TEAM_ADJACENT", adjacent);
  wide_counter(s, "place", "PLACES", places);
  shader_size(s, "TAPS", taps);
  return t;
}

int natural_lanes(const shader *s) {
  const plan_tensor *largest = shader_tensor(s, s->step->read_count > 0);
  for (int i = 2; i <= s->step->read_count; i++)
    if (shader_tensor(s, i)->bytes > largest->bytes) largest = shader_tensor(s, i);
  if (s->anchor->op == IR_MATMUL && s->plan->tensor_of[s->anchor->operands[1]])
    largest = s->plan->tensor_of[s->anchor->operands[1]];
  size_t computed = tn_type_size(ir_type(s->graph, s->anchor->operands[0]));
  return computed == 8 ? 2 : (int)min_i64(MAX_LANES, 16 / (int64_t)tn_type_size(largest->type));
}
