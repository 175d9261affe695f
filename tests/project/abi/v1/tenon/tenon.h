// The first release's <tenon/tenon.h> and all that it includes, without comments. Don't change it.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#if defined(__GNUC__)
#define TN_API __attribute__((visibility("default")))
#else
#define TN_API
#endif
#define TN_MAX_RANK 16
#define TN_FOREVER UINT64_MAX
#define TN_DESC(type, ...) (&(type){.struct_size = sizeof(type), __VA_ARGS__})
TN_API const char *tn_version(void);
typedef enum tn_status {
  TN_OK = 0,
  TN_ERROR_ARGUMENT,
  TN_ERROR_FILE,
  TN_ERROR_MODEL,
  TN_ERROR_UNSUPPORTED,
  TN_ERROR_MEMORY,
  TN_ERROR_DEVICE,
  TN_ERROR_TIMEOUT,
  TN_ERROR_LIMIT,
  TN_ERROR_INTERRUPTED,
} tn_status;
TN_API const char *tn_last_error(void);
typedef enum tn_type {
  TN_TYPE_NONE = 0,
  TN_TYPE_F32,
  TN_TYPE_F16,
  TN_TYPE_BF16,
  TN_TYPE_F64,
  TN_TYPE_BOOL,
  TN_TYPE_I8,
  TN_TYPE_I16,
  TN_TYPE_I32,
  TN_TYPE_I64,
  TN_TYPE_U8,
  TN_TYPE_U16,
  TN_TYPE_U32,
  TN_TYPE_U64,
} tn_type;
TN_API const char *tn_type_name(tn_type type);
TN_API size_t tn_type_size(tn_type type);
TN_API tn_status tn_convert(tn_type to_type, void *to, tn_type from_type, const void *from, size_t count);
typedef struct tn_shape {
  int32_t rank;
  int64_t dims[TN_MAX_RANK];
} tn_shape;
typedef enum tn_unit {
  TN_UNIT_CPU = 1,
  TN_UNIT_GPU = 2,
  TN_UNIT_MATRIX = 4,
  TN_UNIT_NPU = 8,
} tn_unit;
typedef uint32_t tn_units;
TN_API const char *tn_unit_name(tn_unit unit);
typedef enum tn_precision {
  TN_PRECISION_MODEL = 0,
  TN_PRECISION_FP32,
  TN_PRECISION_FP16,
  TN_PRECISION_INT8,
} tn_precision;
typedef void (*tn_message_fn)(void *user, const char *message);
typedef struct tn_device tn_device;
typedef struct tn_device_list tn_device_list;
typedef enum tn_device_kind {
  TN_DEVICE_CPU = 0,
  TN_DEVICE_DISCRETE,
  TN_DEVICE_INTEGRATED,
  TN_DEVICE_VIRTUAL,
  TN_DEVICE_SOFTWARE,
} tn_device_kind;
TN_API const char *tn_device_kind_name(tn_device_kind kind);
typedef struct tn_device_info {
  uint32_t index;
  const char *name;
  const char *driver;
  tn_device_kind kind;
  tn_units units;
  uint32_t gpu_types;
  uint32_t matrix_shape[3];
  uint32_t subgroup_size;
  uint32_t shared_bytes;
  uint64_t memory_bytes;
  bool shares_memory;
  uint32_t transfer_queues;
} tn_device_info;
TN_API tn_status tn_device_list_create(tn_device_list **list);
TN_API void tn_device_list_retain(tn_device_list *list);
TN_API void tn_device_list_release(tn_device_list *list);
TN_API size_t tn_device_list_count(const tn_device_list *list);
TN_API const tn_device_info *tn_device_list_at(const tn_device_list *list, size_t index);
TN_API const char *tn_device_list_note(const tn_device_list *list);
typedef enum tn_hide {
  TN_HIDE_MATRIX = 1,
  TN_HIDE_SUBGROUPS = 2,
  TN_HIDE_FP16 = 4,
  TN_HIDE_INT64 = 8,
  TN_HIDE_FP64 = 16,
  TN_HIDE_LIMITS = 32,
  TN_HIDE_CONDITIONAL = 64,
  TN_HIDE_INTEGER_DOT = 128,
  TN_HIDE_FORMATLESS = 256,
  TN_HIDE_PUSH_DESCRIPTORS = 512,
  TN_HIDE_MAPPING = 1024,
  TN_HIDE_TRANSFER = 2048,
  TN_HIDE_INDEX32 = 4096,
  TN_HIDE_ALL = 0x7fffffff,
} tn_hide;
typedef struct tn_device_desc {
  size_t struct_size;
  uint32_t index;
  tn_units units;
  uint32_t threads;
  uint32_t hide;
  const char *cache_dir;
  bool validate;
  tn_message_fn on_message;
  void *user;
} tn_device_desc;
TN_API tn_status tn_device_create(const tn_device_desc *desc, tn_device **device);
TN_API void tn_device_retain(tn_device *device);
TN_API void tn_device_release(tn_device *device);
TN_API const tn_device_info *tn_device_get_info(const tn_device *device);
typedef enum tn_counter {
  TN_COUNTER_MESSAGES = 0,
  TN_COUNTER_SHADERS_COMPILED,
  TN_COUNTER_SHADERS_FROM_DISK,
  TN_COUNTER_PLANS_COMPILED,
  TN_COUNTER_SUBMITS,
  TN_COUNTER_MEMORY_BYTES,
} tn_counter;
TN_API uint64_t tn_device_counter(const tn_device *device, tn_counter counter);
typedef struct tn_graph tn_graph;
TN_API tn_status tn_graph_load(const char *path, tn_graph **graph);
TN_API tn_status tn_graph_load_memory(const void *data, size_t bytes, tn_graph **graph);
TN_API void tn_graph_retain(tn_graph *graph);
TN_API void tn_graph_release(tn_graph *graph);
typedef struct tn_graph_info {
  size_t input_count, output_count;
  size_t operator_count;
  int64_t opset;
  const char *producer;
  uint64_t weight_bytes;
} tn_graph_info;
typedef struct tn_port {
  const char *name;
  tn_type type;
  tn_shape shape;
  const char *dim_names[TN_MAX_RANK];
} tn_port;
typedef struct tn_operator_use {
  const char *name;
  size_t count;
  bool supported;
} tn_operator_use;
TN_API const tn_graph_info *tn_graph_get_info(const tn_graph *graph);
TN_API const tn_port *tn_graph_input(const tn_graph *graph, size_t index);
TN_API const tn_port *tn_graph_output(const tn_graph *graph, size_t index);
TN_API const tn_operator_use *tn_graph_operator(const tn_graph *graph, size_t index);
TN_API tn_status tn_graph_check(const tn_graph *graph);
typedef enum tn_placement {
  TN_PLACEMENT_AUTO = 0,
  TN_PLACEMENT_MEASURE,
  TN_PLACEMENT_ESTIMATE,
} tn_placement;
typedef enum tn_data_home {
  TN_DATA_ANYWHERE = 0,
  TN_DATA_HOST,
  TN_DATA_DEVICE,
} tn_data_home;
typedef struct tn_pin {
  const char *layers;
  tn_unit unit;
} tn_pin;
typedef struct tn_obstacle {
  const char *layer, *layer_kind;
  tn_unit unit;
  const char *cause;
  const char *fix;
} tn_obstacle;
typedef void (*tn_obstacle_fn)(void *user, const tn_obstacle *obstacle);
TN_API const char *tn_cpu_library(void);
typedef struct tn_plugin tn_plugin;
typedef struct tn_plugin_desc {
  size_t struct_size;
  const char *path;
  const char *options;
} tn_plugin_desc;
typedef struct tn_plugin_info {
  const char *name;
  const char *device;
  uint32_t types;
} tn_plugin_info;
TN_API tn_status tn_plugin_load(const tn_plugin_desc *desc, tn_plugin **plugin);
TN_API void tn_plugin_retain(tn_plugin *plugin);
TN_API void tn_plugin_release(tn_plugin *plugin);
TN_API const tn_plugin_info *tn_plugin_get_info(const tn_plugin *plugin);
typedef struct tn_pipeline tn_pipeline;
typedef struct tn_input_shape {
  const char *name;
  tn_shape shape;
} tn_input_shape;
typedef struct tn_dim {
  const char *name;
  const int64_t *values;
  size_t value_count;
} tn_dim;
typedef struct tn_profile {
  const tn_input_shape *shapes;
  size_t shape_count;
  const tn_dim *dims;
  size_t dim_count;
} tn_profile;
typedef void (*tn_progress_fn)(void *user, const char *stage, size_t done, size_t total);
typedef struct tn_compile_desc {
  size_t struct_size;
  tn_units units;
  tn_precision precision;
  const tn_input_shape *shapes;
  size_t shape_count;
  const tn_dim *dims;
  size_t dim_count;
  const tn_profile *profiles;
  size_t profile_count;
  bool just_in_time;
  uint32_t cache_capacity;
  const char *const *fp32_layers;
  size_t fp32_layer_count;
  bool no_fusion;
  bool bounded_outputs;
  bool layer_outputs;
  bool tune;
  tn_progress_fn on_progress;
  tn_message_fn on_trace;
  void *user;
  int64_t loop_bound;
  tn_placement placement;
  tn_data_home data_home;
  uint64_t placement_budget_ns;
  const tn_pin *pins;
  size_t pin_count;
  tn_plugin *plugin;
  tn_obstacle_fn on_obstacle;
  const struct tn_image_binding *images;
  size_t image_count;
} tn_compile_desc;
TN_API tn_status tn_compile(tn_device *device, tn_graph *graph, const tn_compile_desc *desc,
                            tn_pipeline **pipeline);
TN_API void tn_pipeline_retain(tn_pipeline *pipeline);
TN_API void tn_pipeline_release(tn_pipeline *pipeline);
typedef struct tn_pipeline_info {
  size_t input_count, output_count;
  size_t profile_count;
  tn_units units;
  bool needs_host;
} tn_pipeline_info;
typedef enum tn_layout {
  TN_LAYOUT_DENSE = 0,
} tn_layout;
typedef struct tn_binding {
  const char *name;
  size_t index;
  bool is_output;
  tn_type type;
  tn_shape shape;
  tn_layout layout;
  uint64_t bytes;
} tn_binding;
TN_API const tn_pipeline_info *tn_pipeline_get_info(const tn_pipeline *pipeline);
TN_API const tn_binding *tn_pipeline_binding(const tn_pipeline *pipeline, size_t index);
TN_API const tn_binding *tn_pipeline_find_binding(const tn_pipeline *pipeline, const char *name);
TN_API const tn_binding *tn_pipeline_profile_binding(const tn_pipeline *pipeline, size_t profile,
                                                     size_t index);
TN_API uint64_t tn_pipeline_heap_size(const tn_pipeline *pipeline);
typedef struct tn_tensor tn_tensor;
typedef struct tn_heap tn_heap;
#define TN_ALIGNMENT 16
typedef struct tn_tensor_desc {
  size_t struct_size;
  tn_type type;
  tn_shape shape;
  const void *data;
} tn_tensor_desc;
TN_API tn_status tn_tensor_create(tn_device *device, const tn_tensor_desc *desc, tn_tensor **tensor);
TN_API tn_status tn_tensor_view(tn_tensor *tensor, uint64_t offset, const tn_shape *shape, tn_tensor **view);
TN_API void tn_tensor_retain(tn_tensor *tensor);
TN_API void tn_tensor_release(tn_tensor *tensor);
typedef struct tn_tensor_info {
  tn_type type;
  tn_shape shape;
  uint64_t bytes;
} tn_tensor_info;
TN_API const tn_tensor_info *tn_tensor_get_info(const tn_tensor *tensor);
typedef struct tn_slice_desc {
  size_t struct_size;
  const int64_t *origin;
  const int64_t *extent;
  const int64_t *host_strides;
} tn_slice_desc;
TN_API tn_status tn_tensor_write(tn_tensor *tensor, const tn_slice_desc *slice, const void *data,
                                 size_t bytes);
TN_API tn_status tn_tensor_read(tn_tensor *tensor, const tn_slice_desc *slice, void *data, size_t bytes);
TN_API tn_status tn_tensor_map(tn_tensor *tensor, void **data);
TN_API tn_status tn_heap_create(tn_device *device, uint64_t bytes, tn_heap **heap);
TN_API tn_status tn_heap_from_tensor(tn_tensor *tensor, tn_heap **heap);
TN_API void tn_heap_retain(tn_heap *heap);
TN_API void tn_heap_release(tn_heap *heap);
TN_API uint64_t tn_heap_size(const tn_heap *heap);
typedef struct tn_arguments tn_arguments;
TN_API tn_status tn_arguments_create(tn_pipeline *pipeline, tn_arguments **arguments);
TN_API void tn_arguments_retain(tn_arguments *arguments);
TN_API void tn_arguments_release(tn_arguments *arguments);
TN_API tn_status tn_arguments_set(tn_arguments *arguments, const char *name, tn_tensor *tensor);
TN_API tn_status tn_arguments_set_at(tn_arguments *arguments, size_t index, tn_tensor *tensor);
TN_API tn_status tn_arguments_set_seed(tn_arguments *arguments, uint32_t seed);
TN_API tn_status tn_arguments_prepare(tn_arguments *arguments);
TN_API const tn_binding *tn_arguments_binding(const tn_arguments *arguments, size_t index);
TN_API uint64_t tn_arguments_heap_size(const tn_arguments *arguments);
TN_API tn_status tn_arguments_check_fault(tn_arguments *arguments);
typedef struct tn_host_tensor {
  const char *name;
  tn_type type;
  tn_shape shape;
  const void *data;
} tn_host_tensor;
typedef struct tn_host_buffer {
  void *data;
  size_t bytes;
} tn_host_buffer;
typedef void (*tn_waiting_fn)(void *user);
typedef struct tn_run_desc {
  size_t struct_size;
  const tn_host_tensor *inputs;
  size_t input_count;
  const tn_host_buffer *outputs;
  size_t output_count;
  uint32_t seed;
  uint64_t timeout_ns;
  tn_waiting_fn while_waiting;
  void *user;
} tn_run_desc;
typedef struct tn_result tn_result;
TN_API tn_status tn_run(tn_pipeline *pipeline, const tn_run_desc *desc, tn_result **result);
TN_API void tn_result_retain(tn_result *result);
TN_API void tn_result_release(tn_result *result);
TN_API size_t tn_result_count(const tn_result *result);
TN_API tn_units tn_result_units(const tn_result *result);
TN_API bool tn_result_has_fixed_shapes(const tn_result *result);
TN_API const tn_host_tensor *tn_result_output(const tn_result *result, size_t index);
TN_API const tn_host_tensor *tn_result_find(const tn_result *result, const char *name);
TN_API tn_status tn_result_from_onnx_tensor(const void *data, size_t bytes, tn_result **result);
TN_API int64_t tn_pipeline_batch_size(const tn_pipeline *pipeline, int64_t items);
TN_API tn_status tn_run_batches(tn_pipeline *pipeline, const tn_run_desc *desc, tn_result **result);
typedef uint64_t tn_value;
#define TN_NO_VALUE ((tn_value)0)
#define TN_OPEN (-1)
#define TN_SHAPE(...) \
  (&(tn_shape){(int32_t)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})
#define TN_INTS(...) (const int64_t[]){__VA_ARGS__}, sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)
#define TN_VALUES(...) (const tn_value[]){__VA_ARGS__}, sizeof((tn_value[]){__VA_ARGS__}) / sizeof(tn_value)
TN_API tn_status tn_graph_create(tn_graph **graph);
TN_API tn_status tn_graph_clear_error(tn_graph *g);
TN_API tn_value tn_input(tn_graph *g, const char *name, tn_type type, const tn_shape *shape);
TN_API tn_value tn_input_like(tn_graph *g, const tn_port *port);
TN_API void tn_output(tn_graph *g, const char *name, tn_value x);
TN_API tn_value tn_constant(tn_graph *g, tn_type type, const tn_shape *shape, const void *data);
TN_API tn_value tn_scalar(tn_graph *g, tn_type type, double number);
TN_API tn_value tn_scalar_like(tn_graph *g, tn_value x, double number);
TN_API tn_value tn_full(tn_graph *g, tn_type type, const tn_shape *shape, double number);
TN_API tn_value tn_full_like(tn_graph *g, tn_value x, double number);
TN_API tn_value tn_positions(tn_graph *g, tn_value x, int64_t axis);
TN_API tn_value tn_size(tn_graph *g, tn_value x, int64_t axis);
TN_API tn_value tn_random_uniform(tn_graph *g, tn_value like, double low, double high);
TN_API tn_value tn_random_normal(tn_graph *g, tn_value like, double mean, double deviation);
TN_API tn_value tn_name(tn_graph *g, tn_value x, const char *name);
TN_API tn_value tn_find(const tn_graph *g, const char *name);
TN_API const tn_port *tn_value_port(const tn_graph *g, tn_value x);
TN_API void tn_if(tn_graph *g, tn_value condition);
TN_API void tn_else(tn_graph *g, const tn_value *results, size_t count);
TN_API tn_value tn_end_if(tn_graph *g, tn_value *results, size_t count);
TN_API tn_value tn_for(tn_graph *g, tn_value trips, int64_t bound, tn_value *state, size_t count);
TN_API tn_value tn_while(tn_graph *g, tn_value condition, int64_t bound, tn_value *state, size_t count);
TN_API tn_value tn_do(tn_graph *g, int64_t bound, tn_value *state, size_t count);
TN_API tn_value tn_end_loop(tn_graph *g, tn_value again, tn_value *state, size_t count);
TN_API void tn_abandon_block(tn_graph *g);
TN_API tn_value tn_after(tn_graph *g, tn_value x, const tn_value *operations, size_t count);
TN_API tn_value tn_group(tn_graph *g, const tn_value *operations, size_t count);
TN_API void tn_perform(tn_graph *g, tn_value operation);
typedef struct tn_feed {
  tn_value input;
  tn_shape shape;
  const void *data;
} tn_feed;
typedef struct tn_evaluate_desc {
  size_t struct_size;
  const tn_feed *feeds;
  size_t feed_count;
  const tn_value *targets;
  size_t target_count;
  const tn_value *operations;
  size_t operation_count;
  tn_units units;
  tn_precision precision;
  uint32_t seed;
  uint64_t timeout_ns;
} tn_evaluate_desc;
TN_API tn_status tn_evaluate(tn_device *device, tn_graph *g, const tn_evaluate_desc *desc,
                             tn_result **result);
typedef struct tn_extract_desc {
  size_t struct_size;
  const tn_value *inputs;
  size_t input_count;
  const tn_value *targets;
  size_t target_count;
  const tn_value *operations;
  size_t operation_count;
} tn_extract_desc;
TN_API tn_status tn_graph_extract(tn_graph *g, const tn_extract_desc *desc, tn_graph **graph);
TN_API tn_value tn_neg(tn_graph *g, tn_value x);
TN_API tn_value tn_abs(tn_graph *g, tn_value x);
TN_API tn_value tn_sign(tn_graph *g, tn_value x);
TN_API tn_value tn_floor(tn_graph *g, tn_value x);
TN_API tn_value tn_ceil(tn_graph *g, tn_value x);
TN_API tn_value tn_round(tn_graph *g, tn_value x);
TN_API tn_value tn_sqrt(tn_graph *g, tn_value x);
TN_API tn_value tn_exp(tn_graph *g, tn_value x);
TN_API tn_value tn_expm1(tn_graph *g, tn_value x);
TN_API tn_value tn_log(tn_graph *g, tn_value x);
TN_API tn_value tn_log1p(tn_graph *g, tn_value x);
TN_API tn_value tn_sin(tn_graph *g, tn_value x);
TN_API tn_value tn_cos(tn_graph *g, tn_value x);
TN_API tn_value tn_tan(tn_graph *g, tn_value x);
TN_API tn_value tn_asin(tn_graph *g, tn_value x);
TN_API tn_value tn_acos(tn_graph *g, tn_value x);
TN_API tn_value tn_atan(tn_graph *g, tn_value x);
TN_API tn_value tn_sinh(tn_graph *g, tn_value x);
TN_API tn_value tn_cosh(tn_graph *g, tn_value x);
TN_API tn_value tn_tanh(tn_graph *g, tn_value x);
TN_API tn_value tn_asinh(tn_graph *g, tn_value x);
TN_API tn_value tn_acosh(tn_graph *g, tn_value x);
TN_API tn_value tn_atanh(tn_graph *g, tn_value x);
TN_API tn_value tn_erf(tn_graph *g, tn_value x);
TN_API tn_value tn_sigmoid(tn_graph *g, tn_value x);
TN_API tn_value tn_relu(tn_graph *g, tn_value x);
TN_API tn_value tn_gelu(tn_graph *g, tn_value x);
TN_API tn_value tn_cast(tn_graph *g, tn_value x, tn_type type);
TN_API tn_value tn_add(tn_graph *g, tn_value x, tn_value y);
TN_API tn_value tn_sub(tn_graph *g, tn_value x, tn_value y);
TN_API tn_value tn_mul(tn_graph *g, tn_value x, tn_value y);
TN_API tn_value tn_div(tn_graph *g, tn_value x, tn_value y);
TN_API tn_value tn_rem(tn_graph *g, tn_value x, tn_value y);
TN_API tn_value tn_pow(tn_graph *g, tn_value x, tn_value y);
TN_API tn_value tn_minimum(tn_graph *g, tn_value x, tn_value y);
TN_API tn_value tn_maximum(tn_graph *g, tn_value x, tn_value y);
TN_API tn_value tn_shift_left(tn_graph *g, tn_value x, tn_value y);
TN_API tn_value tn_shift_right(tn_graph *g, tn_value x, tn_value y);
TN_API tn_value tn_equal(tn_graph *g, tn_value x, tn_value y);
TN_API tn_value tn_not_equal(tn_graph *g, tn_value x, tn_value y);
TN_API tn_value tn_less(tn_graph *g, tn_value x, tn_value y);
TN_API tn_value tn_less_equal(tn_graph *g, tn_value x, tn_value y);
TN_API tn_value tn_greater(tn_graph *g, tn_value x, tn_value y);
TN_API tn_value tn_greater_equal(tn_graph *g, tn_value x, tn_value y);
TN_API tn_value tn_is_nan(tn_graph *g, tn_value x);
TN_API tn_value tn_is_inf(tn_graph *g, tn_value x);
TN_API tn_value tn_not(tn_graph *g, tn_value x);
TN_API tn_value tn_and(tn_graph *g, tn_value x, tn_value y);
TN_API tn_value tn_or(tn_graph *g, tn_value x, tn_value y);
TN_API tn_value tn_xor(tn_graph *g, tn_value x, tn_value y);
TN_API tn_value tn_select(tn_graph *g, tn_value condition, tn_value x, tn_value y);
TN_API tn_value tn_reshape(tn_graph *g, tn_value x, const tn_shape *shape);
TN_API tn_value tn_reshape_like(tn_graph *g, tn_value x, tn_value like);
TN_API tn_value tn_flatten(tn_graph *g, tn_value x, int64_t first, int64_t last);
TN_API tn_value tn_squeeze(tn_graph *g, tn_value x, int64_t axis);
TN_API tn_value tn_unsqueeze(tn_graph *g, tn_value x, int64_t axis);
TN_API tn_value tn_transpose(tn_graph *g, tn_value x, const int64_t *order, size_t count);
TN_API tn_value tn_slice(tn_graph *g, tn_value x, int64_t axis, int64_t start, int64_t end, int64_t step);
TN_API tn_value tn_flip(tn_graph *g, tn_value x, int64_t axis);
TN_API tn_value tn_broadcast(tn_graph *g, tn_value x, const tn_shape *shape);
TN_API tn_value tn_broadcast_like(tn_graph *g, tn_value x, tn_value like);
TN_API tn_value tn_concat(tn_graph *g, const tn_value *parts, size_t count, int64_t axis);
typedef enum tn_edge {
  TN_EDGE_ZERO = 0,
  TN_EDGE_CONSTANT,
  TN_EDGE_CLAMP,
  TN_EDGE_REFLECT,
  TN_EDGE_SYMMETRIC,
  TN_EDGE_PERIODIC,
} tn_edge;
TN_API tn_value tn_pad(tn_graph *g, tn_value x, int64_t axis, int64_t before, int64_t after, tn_edge edge,
                       double constant);
typedef enum tn_reduction {
  TN_REDUCE_SUM = 0,
  TN_REDUCE_MEAN,
  TN_REDUCE_MIN,
  TN_REDUCE_MAX,
  TN_REDUCE_PRODUCT,
  TN_REDUCE_REPLACE,
} tn_reduction;
TN_API tn_value tn_reduce(tn_graph *g, tn_value x, tn_reduction reduction, const int64_t *axes, size_t count,
                          bool keep_axes);
TN_API tn_value tn_sum(tn_graph *g, tn_value x);
TN_API tn_value tn_mean(tn_graph *g, tn_value x);
TN_API tn_value tn_arg_min(tn_graph *g, tn_value x, int64_t axis);
TN_API tn_value tn_arg_max(tn_graph *g, tn_value x, int64_t axis);
TN_API tn_value tn_take(tn_graph *g, tn_value x, tn_value indices, int64_t axis);
TN_API tn_value tn_embedding(tn_graph *g, tn_value table, tn_value ids);
TN_API tn_value tn_gather(tn_graph *g, tn_value x, tn_value coordinates, int64_t batch_rank);
TN_API tn_value tn_scatter(tn_graph *g, tn_value x, tn_value coordinates, tn_value updates,
                           int64_t batch_rank, tn_reduction reduction);
TN_API tn_value tn_matmul(tn_graph *g, tn_value x, tn_value y);
#define TN_MAX_WINDOW_RANK 4
typedef struct tn_window {
  int64_t stride[TN_MAX_WINDOW_RANK], dilation[TN_MAX_WINDOW_RANK];
  int64_t before[TN_MAX_WINDOW_RANK], after[TN_MAX_WINDOW_RANK];
  bool same;
} tn_window;
typedef struct tn_conv_desc {
  size_t struct_size;
  tn_value bias;
  tn_window window;
  int64_t groups;
} tn_conv_desc;
TN_API tn_value tn_conv(tn_graph *g, tn_value x, tn_value weights, const tn_conv_desc *desc);
TN_API tn_value tn_conv_transpose(tn_graph *g, tn_value x, tn_value weights, const tn_conv_desc *desc);
TN_API tn_value tn_max_pool(tn_graph *g, tn_value x, const tn_shape *size, const tn_window *window);
TN_API tn_value tn_average_pool(tn_graph *g, tn_value x, const tn_shape *size, const tn_window *window);
typedef struct tn_stencil_desc {
  size_t struct_size;
  tn_reduction reduction;
  tn_edge edge;
  double constant;
  tn_window window;
  int64_t offset[TN_MAX_WINDOW_RANK];
} tn_stencil_desc;
TN_API tn_value tn_stencil(tn_graph *g, tn_value x, tn_value weights, const tn_stencil_desc *desc);
TN_API tn_value tn_softmax(tn_graph *g, tn_value x, int64_t axis);
TN_API tn_value tn_log_softmax(tn_graph *g, tn_value x, int64_t axis);
TN_API tn_value tn_normalize(tn_graph *g, tn_value x, const int64_t *axes, size_t count, bool center,
                             double epsilon);
TN_API tn_value tn_layer_norm(tn_graph *g, tn_value x, tn_value scale, tn_value bias, double epsilon);
typedef struct tn_batch_norm_desc {
  size_t struct_size;
  tn_value scale, bias;
  tn_value mean, variance;
  bool training;
  double momentum;
  double epsilon;
} tn_batch_norm_desc;
TN_API tn_value tn_batch_norm(tn_graph *g, tn_value x, const tn_batch_norm_desc *desc);
typedef struct tn_attention_desc {
  size_t struct_size;
  tn_value mask;
  bool causal;
  double scale;
} tn_attention_desc;
TN_API tn_value tn_attention(tn_graph *g, tn_value q, tn_value k, tn_value v, const tn_attention_desc *desc);
typedef enum tn_attribute_kind {
  TN_ATTRIBUTE_INT = 0,
  TN_ATTRIBUTE_FLOAT,
  TN_ATTRIBUTE_STRING,
  TN_ATTRIBUTE_INTS,
  TN_ATTRIBUTE_FLOATS,
  TN_ATTRIBUTE_STRINGS,
  TN_ATTRIBUTE_TENSOR,
} tn_attribute_kind;
typedef struct tn_attribute {
  const char *name;
  tn_attribute_kind kind;
  const void *items;
  size_t count;
} tn_attribute;
#define TN_INT_ATTRIBUTE(name, value) {(name), TN_ATTRIBUTE_INT, (const int64_t[]){(value)}, 1}
#define TN_FLOAT_ATTRIBUTE(name, value) {(name), TN_ATTRIBUTE_FLOAT, (const double[]){(value)}, 1}
#define TN_STRING_ATTRIBUTE(name, value) {(name), TN_ATTRIBUTE_STRING, (const char *const[]){(value)}, 1}
#define TN_INTS_ATTRIBUTE(name, ...) {(name), TN_ATTRIBUTE_INTS, TN_INTS(__VA_ARGS__)}
typedef struct tn_operator_desc {
  size_t struct_size;
  const char *name;
  const char *domain;
  int64_t opset;
  const tn_attribute *attributes;
  size_t attribute_count;
  size_t output_count;
} tn_operator_desc;
TN_API tn_value tn_operator(tn_graph *g, const tn_operator_desc *desc, const tn_value *inputs, size_t count,
                            tn_value *outputs);
typedef struct tn_operator_run_desc {
  size_t struct_size;
  const tn_operator_desc *op;
  const tn_host_tensor *inputs;
  tn_tensor *const *tensors;
  size_t input_count;
  tn_units units;
  tn_precision precision;
} tn_operator_run_desc;
TN_API tn_status tn_operator_run(tn_device *device, const tn_operator_run_desc *desc, tn_result **result);
TN_API tn_status tn_operator_run_tensors(tn_device *device, const tn_operator_run_desc *desc,
                                         tn_tensor **outputs);
typedef struct tn_call_desc {
  size_t struct_size;
  const tn_value *inputs;
  size_t input_count;
  const char *const *output_names;
  size_t output_count;
  const char *const *variables;
  size_t variable_count;
  bool all_variables;
  const char *prefix;
} tn_call_desc;
TN_API tn_value tn_call(tn_graph *g, tn_graph *model, const tn_call_desc *desc, tn_value *outputs);
TN_API tn_value tn_variable(tn_graph *g, const char *name, tn_type type, const tn_shape *shape,
                            const void *data);
TN_API tn_value tn_read(tn_graph *g, tn_value variable);
TN_API tn_value tn_assign(tn_graph *g, tn_value variable, tn_value x);
TN_API size_t tn_variable_count(const tn_graph *g);
TN_API tn_value tn_variable_at(const tn_graph *g, size_t index);
TN_API tn_status tn_variable_tensor(tn_device *device, tn_graph *g, tn_value variable, tn_tensor **tensor);
TN_API tn_status tn_variables_save(tn_device *device, tn_graph *g, const char *path);
typedef enum tn_variables_flag {
  TN_VARIABLES_PARTIAL = 1,
} tn_variables_flag;
TN_API tn_status tn_variables_load(tn_device *device, tn_graph *g, const char *path, uint32_t flags);
typedef struct tn_plan tn_plan;
typedef struct tn_explain_desc {
  size_t struct_size;
  size_t profile;
  uint32_t timed_runs;
  uint32_t warmup_runs;
  bool time_steps;
  const tn_run_desc *run;
} tn_explain_desc;
TN_API tn_status tn_explain(tn_pipeline *pipeline, const tn_explain_desc *desc, tn_plan **report);
TN_API void tn_plan_retain(tn_plan *report);
TN_API void tn_plan_release(tn_plan *report);
typedef struct tn_plan_info {
  size_t step_count;
  size_t dispatches, barriers;
  size_t host_waits;
  bool is_partial;
  tn_units units;
  uint64_t heap_bytes, weight_bytes;
  uint64_t flops;
  double gpu_ms;
  double encode_us;
  size_t layer_count, candidate_count;
  const char *decision;
} tn_plan_info;
typedef struct tn_step {
  tn_unit unit;
  const char *reason;
  const char *kernel;
  const char *const *layers;
  const char *const *layer_kinds;
  size_t layer_count;
  tn_type type;
  tn_shape shape;
  uint32_t dispatches;
  bool barrier;
  bool host_wait;
  uint64_t flops;
  uint64_t bytes;
  double ms;
  uint32_t depth;
  bool is_copy;
} tn_step;
typedef struct tn_layer_option {
  tn_unit unit;
  double ms;
  bool is_measured;
  const char *cause, *fix;
} tn_layer_option;
typedef struct tn_layer {
  const char *name, *kind;
  tn_unit unit;
  bool is_pinned;
  tn_type type;
  size_t step;
  double ms;
  bool is_measured;
  const tn_layer_option *const *options;
  size_t option_count;
  const size_t *sources;
  size_t source_count;
} tn_layer;
typedef struct tn_candidate {
  tn_units units;
  size_t segment_count;
  double estimated_ms, measured_ms;
  bool is_chosen;
  const char *note;
} tn_candidate;
TN_API const tn_plan_info *tn_plan_get_info(const tn_plan *report);
TN_API const tn_step *tn_plan_step(const tn_plan *report, size_t index);
TN_API const tn_layer *tn_plan_layer(const tn_plan *report, size_t index);
TN_API const tn_candidate *tn_plan_candidate(const tn_plan *report, size_t index);
typedef struct tn_glsl tn_glsl;
typedef struct tn_glsl_desc {
  size_t struct_size;
  const char *name;
  const tn_input_shape *shapes;
  size_t shape_count;
  const tn_dim *dims;
  size_t dim_count;
  uint32_t matrix_shape[3];
  uint32_t subgroup_size;
} tn_glsl_desc;
TN_API tn_status tn_glsl_create(tn_graph *graph, const tn_glsl_desc *desc, tn_glsl **glsl);
TN_API void tn_glsl_retain(tn_glsl *glsl);
TN_API void tn_glsl_release(tn_glsl *glsl);
typedef struct tn_glsl_info {
  const char *source;
  const void *weights;
  uint64_t weight_bytes;
  uint64_t multiply_adds;
} tn_glsl_info;
TN_API const tn_glsl_info *tn_glsl_get_info(const tn_glsl *glsl);
typedef struct tn_image tn_image;
typedef enum tn_image_flag {
  TN_IMAGE_CHANNELS_LAST = 1,
  TN_IMAGE_SRGB_MODEL = 2,
} tn_image_flag;
typedef struct tn_image_binding {
  const char *name;
  uint32_t flags;
} tn_image_binding;
TN_API void tn_image_retain(tn_image *image);
TN_API void tn_image_release(tn_image *image);
TN_API tn_status tn_arguments_set_image(tn_arguments *arguments, const char *name, tn_image *image);
typedef bool (*tn_interrupt_fn)(void *user);
TN_API void tn_set_interrupt(tn_interrupt_fn should_stop, void *user);
typedef struct tn_kernel tn_kernel;
#define TN_MAX_KERNEL_BINDINGS 32
typedef struct tn_kernel_constant {
  uint32_t id;
  double value;
} tn_kernel_constant;
typedef struct tn_kernel_desc {
  size_t struct_size;
  const char *glsl;
  const void *spirv;
  size_t spirv_bytes;
  const tn_kernel_constant *constants;
  size_t constant_count;
  const char *name;
} tn_kernel_desc;
TN_API tn_status tn_kernel_create(tn_device *device, const tn_kernel_desc *desc, tn_kernel **kernel);
TN_API void tn_kernel_retain(tn_kernel *kernel);
TN_API void tn_kernel_release(tn_kernel *kernel);
typedef struct tn_kernel_info {
  const char *name;
  size_t binding_count;
  size_t push_bytes;
  uint32_t workgroup_size[3];
} tn_kernel_info;
typedef struct tn_kernel_binding {
  uint32_t set, binding;
  bool is_uniform;
  bool is_written;
  uint64_t least_bytes;
} tn_kernel_binding;
TN_API const tn_kernel_info *tn_kernel_get_info(const tn_kernel *kernel);
TN_API const tn_kernel_binding *tn_kernel_binding_at(const tn_kernel *kernel, size_t index);
typedef struct tn_dispatch_desc {
  size_t struct_size;
  tn_kernel *kernel;
  tn_tensor *const *tensors;
  size_t tensor_count;
  uint32_t groups[3];
  const void *push;
  size_t push_bytes;
} tn_dispatch_desc;
#define TN_TENSORS(...)                         \
  .tensors = (tn_tensor *const[]){__VA_ARGS__}, \
  .tensor_count = sizeof((tn_tensor *const[]){__VA_ARGS__}) / sizeof(tn_tensor *)
#define TN_PUSH(lvalue) .push = &(lvalue), .push_bytes = sizeof(lvalue)
TN_API tn_status tn_dispatch(const tn_dispatch_desc *desc);
typedef struct tn_node_tensor {
  tn_type type;
  tn_shape shape;
} tn_node_tensor;
typedef struct tn_node {
  const tn_node_tensor *inputs;
  size_t input_count;
  const tn_attribute *attributes;
  size_t attribute_count;
  size_t output_count, push_bytes;
  tn_node_tensor *outputs;
  uint32_t groups[3];
  void *push;
} tn_node;
typedef const char *(*tn_node_fn)(void *user, tn_node *node);
typedef struct tn_node_desc {
  size_t struct_size;
  tn_kernel *kernel;
  const tn_node_tensor *outputs;
  size_t output_count;
  uint32_t groups[3];
  const void *push;
  size_t push_bytes;
  tn_node_fn adapt;
  void *user;
} tn_node_desc;
TN_API tn_value tn_kernel_node(tn_graph *g, const tn_node_desc *desc, const tn_value *inputs, size_t count,
                               tn_value *outputs);
TN_API tn_status tn_graph_define_operator(tn_graph *graph, const char *name, const tn_node_desc *desc);
typedef struct tn_package tn_package;
#define TN_PACKAGE_MAGIC "\x89TENON\r\n"
#define TN_PACKAGE_ALIGNMENT 64
TN_API tn_status tn_package_create(tn_device *device, tn_graph *graph, const tn_compile_desc *desc,
                                   tn_package **package);
TN_API tn_status tn_package_save(const tn_package *package, const char *path);
typedef enum tn_package_flag {
  TN_PACKAGE_UNTRUSTED = 1,
  TN_PACKAGE_BORROW = 2,
} tn_package_flag;
TN_API tn_status tn_package_load(const char *path, uint32_t flags, tn_package **package);
TN_API tn_status tn_package_load_memory(const void *data, size_t bytes, uint32_t flags, tn_package **package);
TN_API void tn_package_retain(tn_package *package);
TN_API void tn_package_release(tn_package *package);
typedef struct tn_package_info {
  const void *data;
  uint64_t bytes;
  uint32_t format;
  const char *version;
  const char *device, *driver;
  tn_graph *graph;
  const tn_compile_desc *options;
  bool is_tuned;
  size_t shader_count;
  uint64_t shader_bytes, weight_bytes;
} tn_package_info;
TN_API const tn_package_info *tn_package_get_info(const tn_package *package);
TN_API tn_status tn_package_compile(tn_device *device, const tn_package *package, const tn_compile_desc *desc,
                                    tn_pipeline **pipeline);
typedef struct tn_limits {
  size_t struct_size;
  uint64_t file_bytes;
  uint64_t fields;
  uint64_t nodes;
  uint64_t rank;
  uint64_t elements;
  uint64_t subgraph_depth;
  uint64_t function_depth;
  uint64_t expanded_nodes;
  uint64_t unrolled_nodes;
  uint64_t unrolled_trips;
  uint64_t folded_bytes;
  uint64_t pixels;
  uint64_t host_bytes;
  uint64_t device_bytes;
} tn_limits;
TN_API tn_status tn_graph_create_with_limits(const tn_limits *limits, tn_graph **graph);
TN_API tn_status tn_graph_load_with_limits(const char *path, const tn_limits *limits, tn_graph **graph);
TN_API tn_status tn_graph_load_memory_with_limits(const void *data, size_t bytes, const tn_limits *limits,
                                                  tn_graph **graph);
TN_API tn_status tn_package_load_with_limits(const char *path, uint32_t flags, const tn_limits *limits,
                                             tn_package **package);
TN_API tn_status tn_package_load_memory_with_limits(const void *data, size_t bytes, uint32_t flags,
                                                    const tn_limits *limits, tn_package **package);
TN_API const char *tn_limit_name(size_t index);
TN_API tn_status tn_limits_set(tn_limits *limits, const char *name, uint64_t value);
TN_API uint64_t tn_limits_get(const tn_limits *limits, const char *name);
TN_API tn_status tn_limits_check(const tn_limits *limits, const char *name, uint64_t amount);
#define TN_ABSENT (-1)
typedef enum tn_port_kind {
  TN_PORT_TENSOR = 0,
  TN_PORT_SEQUENCE = 1,
  TN_PORT_OPTIONAL = 2,
  TN_PORT_OPTIONAL_SEQUENCE = 3,
} tn_port_kind;
TN_API tn_port_kind tn_graph_input_kind(const tn_graph *graph, size_t index);
TN_API tn_port_kind tn_graph_output_kind(const tn_graph *graph, size_t index);
typedef struct tn_input_length {
  const char *name;
  int64_t length;
} tn_input_length;
TN_API tn_status tn_graph_with_lengths(tn_graph *graph, const tn_input_length *lengths, size_t count,
                                       tn_graph **result);
typedef struct tn_onnx_tensor_bytes {
  const void *data;
  size_t bytes;
} tn_onnx_tensor_bytes;
TN_API tn_status tn_split_onnx_value(const void *data, size_t bytes, tn_port_kind kind,
                                     tn_onnx_tensor_bytes *tensors, size_t capacity, int64_t *length);
typedef enum tn_pixel_format {
  TN_PIXELS_RGB = 0,
  TN_PIXELS_BGR,
  TN_PIXELS_RGBA,
  TN_PIXELS_BGRA,
  TN_PIXELS_GRAY,
  TN_PIXELS_NV12,
  TN_PIXELS_I420,
} tn_pixel_format;
typedef enum tn_yuv {
  TN_YUV_BT601 = 0,
  TN_YUV_BT601_FULL,
  TN_YUV_BT709,
  TN_YUV_BT709_FULL,
} tn_yuv;
typedef enum tn_filter { TN_FILTER_BILINEAR = 0, TN_FILTER_BICUBIC, TN_FILTER_NEAREST } tn_filter;
typedef enum tn_fit {
  TN_FIT_STRETCH = 0,
  TN_FIT_LETTERBOX,
  TN_FIT_COVER,
} tn_fit;
typedef struct tn_extent {
  int32_t width, height;
} tn_extent;
typedef struct tn_rect {
  int32_t x, y, width, height;
} tn_rect;
typedef struct tn_frame_desc {
  size_t struct_size;
  int32_t index;
  tn_extent size;
  int32_t pitch;
  int32_t chroma_row;
  tn_yuv yuv;
  tn_rect crop;
  tn_fit fit;
  tn_rect place;
  float mean[4], scale[4];
  uint8_t fill[4];
} tn_frame_desc;
typedef struct tn_preprocess_desc {
  size_t struct_size;
  tn_pixel_format format;
  tn_extent source;
  tn_extent result;
  int32_t channels;
  tn_type type;
  tn_filter filter;
  bool antialias;
  bool bgr;
  bool channels_last;
  bool dynamic;
  uint32_t frames;
  const tn_frame_desc *frame;
} tn_preprocess_desc;
#define TN_PREPROCESS_PARAMS 36
typedef struct tn_preprocess_params {
  float index, pitch, chroma_row, unused;
  float crop[4], place[4];
  float mean[4], scale[4], fill[4];
  float yuv[3][4];
} tn_preprocess_params;
TN_API tn_status tn_preprocess_resolve(const tn_preprocess_desc *desc, const tn_frame_desc *frame,
                                       tn_preprocess_params *params);
TN_API tn_value tn_preprocess(tn_graph *g, tn_value source, tn_value params, const tn_preprocess_desc *desc);
TN_API tn_status tn_graph_preprocess(tn_graph *model, const char *input, const tn_preprocess_desc *desc,
                                     tn_graph **graph);
typedef struct tn_quantized tn_quantized;
typedef tn_status (*tn_sample_fn)(void *user, size_t index, tn_host_tensor *inputs);
typedef enum tn_calibration {
  TN_CALIBRATION_MSE = 0,
  TN_CALIBRATION_MIN_MAX,
} tn_calibration;
typedef struct tn_quantize_desc {
  size_t struct_size;
  tn_sample_fn sample;
  size_t sample_count;
  tn_units units;
  tn_calibration calibration;
  bool symmetric;
  const char *const *fp32_layers;
  size_t fp32_layer_count;
  size_t compared_count;
  tn_progress_fn on_progress;
  void *user;
} tn_quantize_desc;
TN_API tn_status tn_quantize(tn_device *device, tn_graph *graph, const tn_quantize_desc *desc,
                             tn_quantized **quantized);
TN_API void tn_quantized_retain(tn_quantized *quantized);
TN_API void tn_quantized_release(tn_quantized *quantized);
typedef struct tn_quantized_info {
  const void *data;
  size_t bytes;
  size_t layer_count, compared_count;
  bool per_channel;
  double output_error;
} tn_quantized_info;
typedef struct tn_quantized_layer {
  const char *name, *kind;
  double weight_error;
  double input_error;
  double output_error;
} tn_quantized_layer;
TN_API const tn_quantized_info *tn_quantized_get_info(const tn_quantized *quantized);
TN_API const tn_quantized_layer *tn_quantized_layer_at(const tn_quantized *quantized, size_t index);
TN_API tn_status tn_quantized_save(const tn_quantized *quantized, const char *path);
typedef struct tn_event tn_event;
TN_API tn_status tn_event_create(tn_device *device, tn_event **event);
TN_API void tn_event_retain(tn_event *event);
TN_API void tn_event_release(tn_event *event);
TN_API tn_status tn_event_signal(tn_event *event, uint64_t value);
TN_API tn_status tn_event_wait(tn_event *event, uint64_t value, uint64_t timeout_ns);
typedef struct tn_submit_desc {
  size_t struct_size;
  tn_pipeline *pipeline;
  tn_arguments *arguments;
  tn_heap *heap;
  tn_event *wait;
  uint64_t wait_value;
  tn_event *signal;
  uint64_t signal_value;
} tn_submit_desc;
TN_API tn_status tn_submit(tn_device *device, const tn_submit_desc *desc);
TN_API tn_status tn_device_wait(tn_device *device, uint64_t timeout_ns);
typedef struct tn_sequence tn_sequence;
TN_API tn_status tn_sequence_create(tn_device *device, tn_sequence **sequence);
TN_API void tn_sequence_retain(tn_sequence *sequence);
TN_API void tn_sequence_release(tn_sequence *sequence);
TN_API tn_sequence *tn_sequence_upload(tn_sequence *s, tn_tensor *to, const void *from, size_t bytes);
TN_API tn_sequence *tn_sequence_download(tn_sequence *s, void *to, tn_tensor *from, size_t bytes);
TN_API tn_sequence *tn_sequence_copy(tn_sequence *s, tn_tensor *to, tn_tensor *from);
TN_API tn_sequence *tn_sequence_dispatch(tn_sequence *s, const tn_dispatch_desc *desc);
TN_API tn_sequence *tn_sequence_pass(tn_sequence *s, tn_pipeline *pipeline, tn_arguments *arguments,
                                     tn_heap *heap);
typedef struct tn_sequence_step_desc {
  size_t struct_size;
  tn_tensor *const *reads;
  size_t read_count;
  tn_tensor *const *writes;
  size_t write_count;
  tn_status (*record)(void *user, void *command_buffer);
  tn_status (*before)(void *user);
  tn_status (*after)(void *user);
  void (*release)(void *user);
  void *user;
} tn_sequence_step_desc;
TN_API tn_sequence *tn_sequence_add(tn_sequence *s, const tn_sequence_step_desc *desc);
TN_API tn_sequence *tn_sequence_clear(tn_sequence *s);
TN_API tn_sequence *tn_sequence_rerecord(tn_sequence *s);
TN_API tn_status tn_sequence_check(const tn_sequence *s);
TN_API tn_status tn_sequence_evaluate(tn_sequence *s);
TN_API tn_status tn_sequence_evaluate_once(tn_sequence *s);
typedef struct tn_sequence_info {
  size_t operation_count;
  size_t barriers;
  size_t host_waits;
} tn_sequence_info;
TN_API const tn_sequence_info *tn_sequence_get_info(const tn_sequence *s);
typedef struct tn_stream tn_stream;
TN_API tn_status tn_stream_create(tn_device *device, tn_stream **stream);
TN_API void tn_stream_retain(tn_stream *stream);
TN_API void tn_stream_release(tn_stream *stream);
typedef void (*tn_done_fn)(void *user, tn_status status, tn_result *result);
typedef struct tn_async_desc {
  size_t struct_size;
  tn_event *wait;
  uint64_t wait_value;
  tn_event *signal;
  uint64_t signal_value;
  tn_done_fn on_done;
  void *user;
} tn_async_desc;
TN_API tn_status tn_stream_run(tn_stream *stream, tn_pipeline *pipeline, const tn_run_desc *run,
                               const tn_async_desc *async);
TN_API tn_status tn_stream_evaluate(tn_stream *stream, tn_sequence *sequence, const tn_async_desc *async);
TN_API tn_status tn_stream_wait(tn_stream *stream, uint64_t timeout_ns);
TN_API tn_status tn_stream_flush(tn_stream *stream, uint64_t timeout_ns);
typedef struct tn_tiling tn_tiling;
typedef struct tn_tiling_desc {
  size_t struct_size;
  const tn_compile_desc *compile;
  uint64_t memory_budget;
} tn_tiling_desc;
TN_API tn_status tn_tiling_create(tn_device *device, tn_graph *graph, const tn_tiling_desc *desc,
                                  tn_tiling **tiling);
TN_API void tn_tiling_retain(tn_tiling *tiling);
TN_API void tn_tiling_release(tn_tiling *tiling);
TN_API tn_status tn_tiling_run(tn_tiling *tiling, const tn_run_desc *desc, tn_result **result);
typedef struct tn_tiling_info {
  tn_pipeline *pipeline;
  size_t tile_count;
  uint64_t memory_bytes;
} tn_tiling_info;
TN_API const tn_tiling_info *tn_tiling_get_info(const tn_tiling *tiling);
typedef struct tn_tile_box {
  tn_shape whole;
  int64_t extent[TN_MAX_RANK];
  int64_t whole_origin[TN_MAX_RANK], tile_origin[TN_MAX_RANK];
} tn_tile_box;
TN_API tn_status tn_tiling_box(const tn_tiling *tiling, size_t tile, size_t binding, tn_tile_box *box);
TN_API tn_value tn_gradients(tn_graph *g, tn_value y, tn_value upstream, const tn_value *sources,
                             size_t count, tn_value *gradients);
TN_API tn_value tn_stop_gradient(tn_graph *g, tn_value x);
TN_API tn_value tn_cross_entropy(tn_graph *g, tn_value logits, tn_value targets, int64_t axis);
TN_API tn_value tn_squared_error(tn_graph *g, tn_value x, tn_value targets);
TN_API tn_value tn_dropout(tn_graph *g, tn_value x, double rate);
typedef enum tn_optimizer {
  TN_OPTIMIZER_ADAMW = 0,
  TN_OPTIMIZER_SGD,
} tn_optimizer;
typedef struct tn_minimize_desc {
  size_t struct_size;
  const tn_value *variables;
  size_t variable_count;
  const char *name;
  tn_optimizer optimizer;
  double learning_rate;
  double beta1, beta2;
  double epsilon;
  tn_value schedule;
  double weight_decay;
  double max_gradient_norm;
  double momentum;
  bool nesterov;
  bool mixed_precision;
  int32_t growth_interval;
  double loss_scale;
} tn_minimize_desc;
TN_API tn_value tn_minimize(tn_graph *g, tn_value loss, const tn_minimize_desc *desc);
