// The cost model: a start, plus the operations and the bytes of a node at a unit's rates. The rates below are
// scaled by the unit's cores, and then by what placement has measured on this machine before.
#include "base/number.h"
#include "ir/shape.h"
#include "plan/traits.h"
#include "runtime/placement/placement.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

// Shorter plans say more about the start than about the rates.
#define SHORTEST_LESSON_MS 0.2
#define MOST_CALIBRATION 4.0
// A thread that has less to do than this gains nothing.
#define THREAD_SHARE_MS 0.01
// Threads share caches and memory, so n of them do the work of n to this power.
#define THREAD_SCALING 0.8
// Of the bytes of a node that is not an anchor, since fusion spares the rest.
#define FUSED_SHARE 0.2

typedef struct rates {
  double anchor_us, other_us;
  double gflops, gbytes; // a second, for each core
  double crossing_us, crossing_gbytes;
} rates;

static const rates fast_cpu = {1.5, 0.15, 70, 20};
static const rates portable_cpu = {1.5, 0.6, 30, 5};
static const rates shader_cores = {4, 0.3, 100, 15, 40, 8};
static const rates tensor_cores = {4, 0.3, 900, 30, 40, 8};
static const rates split_tensor_cores = {4, 0.3, 300, 15, 40, 8};
static const rates software_driver = {40, 3, 1.5, 0.5, 150, 4};
// Nothing is known of a plug-in until it has been timed.
static const rates plugin_guess = {5, 0.5, 1000, 20, 200, 5};

static double bytes_of(const ir_graph *g, ir_value v) {
  return (double)ir_elements(g, v) * (double)tn_type_size(ir_type(g, v));
}

// On one core, without the start.
static double work_ms(const ir_graph *g, ir_value v, const rates *at) {
  const ir_node *node = ir_at(g, v);
  if (node->op == IR_RESHAPE) return 0;
  double bytes = bytes_of(g, v);
  if (!ir_is_anchor(node->op)) return FUSED_SHARE * 2 * bytes / at->gbytes * 1e-6;
  for (int i = 0; i < node->operand_count; i++) bytes += bytes_of(g, node->operands[i]);
  if (node->op == IR_SORT) bytes *= log2((double)node->shape.dims[node->sort.axis]);
  double flops = (double)node_flops(g, v);
  if (node->op == IR_SUPPRESS) flops *= (double)node->suppress.most;
  return (flops / at->gflops + bytes / at->gbytes) * 1e-6;
}

static double start_ms(const ir_node *node, const rates *at) {
  return node->op == IR_RESHAPE ? 1e-6 : (ir_is_anchor(node->op) ? at->anchor_us : at->other_us) * 1e-3;
}

static double on_host(const tn_pipeline *pipeline, const ir_graph *g, ir_value v, const rates *at) {
  double work = work_ms(g, v, at);
  double threads = fmax(1, fmin(thread_pool_size(pipeline->base.device->threads), work / THREAD_SHARE_MS));
  return start_ms(ir_at(g, v), at) + (threads > 1 ? work / pow(threads, THREAD_SCALING) : work);
}

static double on_device(const tn_pipeline *pipeline, const ir_graph *g, ir_value v, const rates *at) {
  const vulkan_caps *caps = &pipeline->base.device->vulkan->physical.caps;
  if (caps->software) return on_host(pipeline, g, v, &software_driver);
  double cores = fmax(caps->cores, 1);
  // At worst a line has one workgroup, which goes on to its end.
  if (ir_at(g, v)->op == IR_SUPPRESS)
    cores = fmin(cores, (double)ir_dim(g, v, 0)) * fmax((double)ir_at(g, v)->suppress.most, 1) /
            (double)ir_dim(g, v, 1);
  return start_ms(ir_at(g, v), at) + work_ms(g, v, at) / cores;
}

static bool is_narrow(const tn_pipeline *pipeline, const ir_graph *g, const ir_node *node) {
  tn_precision precision = pipeline->options.precision;
  if (node->type == TN_TYPE_F16) return precision != TN_PRECISION_FP32;
  if (node->type != TN_TYPE_F32) return node->op != IR_ATTENTION && node_is_byte_product(g, node);
  return precision >= TN_PRECISION_FP16 && g->layers.items[node->layer].precision != IR_LAYER_WIDE;
}

static bool is_split(const tn_pipeline *pipeline, const ir_graph *g, const ir_node *node) {
  return pipeline->options.target.matrix_takes_bf16 && pipeline->options.precision != TN_PRECISION_FP32 &&
         product_repays_splitting(g, node);
}

// The matrix unit's time stays 0 for a layer without products, and is negative if they are too wide.
void cost_add_node(const tn_pipeline *pipeline, const ir_graph *g, ir_value v, double trips,
                   placed_layer *layer) {
  const steering *asked = &pipeline->steering;
  const ir_node *node = ir_at(g, v);
  double *ms = layer->times.ms;
  double work = trips * on_host(pipeline, g, v, node->type == TN_TYPE_F32 ? &fast_cpu : &portable_cpu);
  layer->work += work;
  ms[AT_CPU] += work * asked->calibration[AT_CPU];
  if (asked->plugin)
    ms[AT_NPU] += (start_ms(node, &plugin_guess) + work_ms(g, v, &plugin_guess)) * asked->calibration[AT_NPU];
  layer->has_product |= node->op == IR_ATTENTION || node_is_product(g, node);
  if (!(asked->present & TN_UNIT_GPU)) return;
  ms[AT_GPU] += trips * on_device(pipeline, g, v, &shader_cores) * asked->calibration[AT_GPU];
  if (node->op != IR_ATTENTION && !node_is_product(g, node)) return;
  const rates *at = is_narrow(pipeline, g, node)  ? &tensor_cores
                    : is_split(pipeline, g, node) ? &split_tensor_cores
                                                  : NULL;
  if (at)
    ms[AT_MATRIX] =
        fmax(ms[AT_MATRIX], 0) + trips * on_device(pipeline, g, v, at) * asked->calibration[AT_MATRIX];
  else if (ms[AT_MATRIX] == 0)
    ms[AT_MATRIX] = NO_TIME;
}

crossing cost_of_crossing(const tn_pipeline *pipeline, int unit) {
  const rates *at = unit == AT_NPU                             ? &plugin_guess
                    : pipeline->options.target.gpu_is_software ? &software_driver
                                                               : &shader_cores;
  return (crossing){at->crossing_us * 1e-3, 1e-6 / at->crossing_gbytes};
}

hash128 cost_machine_key(const tn_pipeline *pipeline) {
  const tn_device *device = pipeline->base.device;
  int64_t facts[] = {
      thread_pool_size(device->threads), device->validates,        device->info.units, device->info.gpu_types,
      device->info.subgroup_size,        device->info.shared_bytes};
  hash128 key = hash_bytes(hash_string((hash128){0}, tn_version()), facts, sizeof facts);
  key = hash_string(hash_string(key, device->info.name), device->info.driver);
  const tn_plugin *plugin = pipeline->steering.plugin;
  return plugin ? hash_bytes(key, &plugin->loaded.key, sizeof key) : key;
}

static hash128 calibration_key(const tn_pipeline *pipeline) {
  return hash_string(cost_machine_key(pipeline), "calibration");
}

static void read_calibration(tn_pipeline *pipeline, double *factors) {
  blob found = disk_cache_read(device_disk_cache(pipeline->base.device), calibration_key(pipeline));
  memset(factors, 0, UNIT_COUNT * sizeof *factors);
  if (found.bytes == UNIT_COUNT * sizeof *factors) memcpy(factors, found.data, found.bytes);
  free(found.data);
  for (int unit = 0; unit < UNIT_COUNT; unit++)
    if (!(factors[unit] > 0 && isfinite(factors[unit]))) factors[unit] = 1;
}

void cost_calibrate(tn_pipeline *pipeline) {
  if (pipeline->steering.calibration[AT_CPU] == 0) read_calibration(pipeline, pipeline->steering.calibration);
}

// Each lesson moves the factor half of the way, so that one noisy run can't set it.
void cost_learn(tn_pipeline *pipeline, int unit, double estimated_ms, double measured_ms) {
  if (estimated_ms <= 0 || fmax(estimated_ms, measured_ms) < SHORTEST_LESSON_MS) return;
  double factors[UNIT_COUNT], most = unit == AT_NPU ? 1e3 : MOST_CALIBRATION;
  read_calibration(pipeline, factors);
  double seen = pipeline->steering.calibration[unit] * measured_ms / estimated_ms;
  factors[unit] = fmin(fmax(sqrt(factors[unit] * seen), 1 / most), most);
  disk_cache_write(device_disk_cache(pipeline->base.device), calibration_key(pipeline),
                   (blob){factors, sizeof factors});
}
