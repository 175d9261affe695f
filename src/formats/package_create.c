// Compiles a graph, and gathers all that a later compile could skip.
#include "base/jobs.h"
#include "compiler/passes.h"
#include "formats/description.h"
#include "formats/package.h"
#include "formats/package_graph.h"
#include "formats/package_options.h"
#include "frontend/onnx/image.h"
#include "runtime/compile/compile.h"
#include "runtime/pipeline/pipeline.h"
#include "runtime/pipeline/profiles.h"
#include "units/cpu/portable/cpu.h"
#include "units/vulkan/probes/lanes.h"

#include <stdlib.h>
#include <string.h>

ENDS_WITH(tn_package_desc, earlier);

// A shader or a weight, whose sections are known once a job has run.
typedef struct ingredient {
  const vulkan_shader *shader;
  blob driver_code;
  const plan *plan;
  const plan_tensor *weight;
  hash128 key;
  size_t section; // of a weight; 0 if an equal one has it
} ingredient;

typedef struct packing {
  tn_package_desc asked;
  tn_graph *graph;
  tn_compile_desc desc;
  arena memory;
  ARRAY(vulkan_physical) described;
  tn_pipeline *pipeline; // on the device at hand
  tn_device *absent;
  tn_pipeline *absent_pipeline;
  cache_journal journal;
  blob probe;
  hash_table seen, stored;
  ARRAY(ingredient) ingredients;
  ARRAY(hash128) keys; // of the latest target's entries
  package_contents contents;
  onnx_image image;
  package_file *file;
  uint8_t *data;
  tn_package **package;
} packing;

static bool is_new(packing *p, hash128 key) { return hash_table_add(&p->seen, key, 1); }

static void add_section(packing *p, section_kind kind, hash128 key, const void *data, uint64_t bytes) {
  ARRAY_PUSH(&p->memory, p->contents.sections, (section){kind, key, data, bytes});
}

// An entry is stored once, whichever targets use it. False if the package has it already.
static bool add_entry(packing *p, section_kind kind, hash128 key, const void *data, uint64_t bytes) {
  ARRAY_PUSH(&p->memory, p->keys, key);
  if (!hash_table_add(&p->stored, key, 1)) return false;
  add_section(p, kind, key, data, bytes);
  return true;
}

// Follows the target's entries.
static void add_target(packing *p, hash128 key, tn_package_target_info info) {
  text names = {.memory = &p->memory};
  options_add_string(&names, info.device);
  options_add_string(&names, info.driver);
  options_add_string(&names, info.is_described ? "described" : info.is_tuned ? "tuned" : "");
  options_add_string(&names, info.description);
  add_section(p, SECTION_TARGET, key, names.chars, names.length);
  add_section(p, SECTION_KEYS, (hash128){0}, p->keys.items, p->keys.count * sizeof(hash128));
  memset(&p->keys, 0, sizeof p->keys);
}

// The graph is the first section, and the options are the second.
static tn_status add_graph(packing *p) {
  const onnx_model *model = p->graph->model;
  if (p->graph->extension)
    return fail(TN_ERROR_UNSUPPORTED, "a package can't hold operators that your own kernels compute");
  if (model) {
    p->image = onnx_make_image(model, &p->memory);
    add_section(p, SECTION_ONNX, (hash128){0}, NULL, p->image.bytes);
  } else {
    const void *record;
    size_t bytes;
    TRY(graph_save_record(p->graph, &p->memory, &record, &bytes));
    add_section(p, SECTION_BUILT, (hash128){0}, record, bytes);
  }
  return TN_OK;
}

// With what the compile has learnt, if there was one.
static tn_status add_options(packing *p) {
  if (p->pipeline) {
    ARRAY(tn_widening) learnt = {0};
    for (const tn_widening *each; (each = tn_pipeline_widening(p->pipeline, learnt.count));)
      ARRAY_PUSH(&p->memory, learnt, *each);
    p->desc.widenings = learnt.items;
    p->desc.widening_count = learnt.count;
  }
  text options = {.memory = &p->memory};
  TRY(options_write(&p->desc, &options));
  add_section(p, SECTION_OPTIONS, (hash128){0}, options.chars, options.length);
  return TN_OK;
}

static void take_program(void *context, const vulkan_program *program) {
  packing *p = context;
  for (size_t i = 0; i < program->shaders.count; i++) {
    const vulkan_shader *shader = program->shaders.items[i].shader;
    if (shader && is_new(p, shader->sharing.key))
      ARRAY_PUSH(&p->memory, p->ingredients, (ingredient){shader});
  }
  const plan *steps = program->plan;
  for (size_t i = 0; i < steps->tensors.count; i++) {
    const plan_tensor *tensor = steps->tensors.items[i];
    if (tensor->space == PLAN_WEIGHT && weight_is_worth_keeping(steps, tensor) &&
        is_new(p, plan_weight_key(steps, tensor)))
      ARRAY_PUSH(&p->memory, p->ingredients, (ingredient){.plan = steps, .weight = tensor});
  }
}

static tn_status examine(void *context, size_t index, int worker) {
  (void)worker;
  packing *p = context;
  ingredient *each = &p->ingredients.items[index];
  if (each->weight) return weight_lasting_key(each->plan, each->weight, &each->key);
  each->key = vulkan_shader_driver_key(p->asked.device->vulkan, each->shader);
  return vulkan_shader_export(p->asked.device->vulkan, each->shader, &each->driver_code);
}

static tn_status compile_on_device(packing *p) {
  cache_loan *loan = p->asked.earlier ? package_lend(p->asked.earlier, p->asked.device) : NULL;
  disk_cache_journal(&p->journal);
  tn_status status = tn_compile(p->asked.device, p->graph, &p->desc, &p->pipeline);
  disk_cache_journal(NULL);
  disk_cache_recall(loan);
  return status;
}

// With it, a runtime that has no shader compiler can tell that the kernels suit its device.
static tn_status add_lane_probe(packing *p, const tn_pipeline *pipeline) {
  if (!pipeline->caps.lane_layout) return TN_OK;
  hash128 key;
  blob spirv;
  TRY(vulkan_lane_probe(pipeline->base.device->vulkan, &key, &spirv));
  free(p->probe.data);
  p->probe = spirv; // so that it is freed if the arena runs out
  if (spirv.data)
    add_entry(p, SECTION_SPIRV, key, arena_copy(&p->memory, spirv.data, spirv.bytes), spirv.bytes);
  return TN_OK;
}

static tn_status add_compiled(packing *p, const char *description) {
  tn_device *device = p->asked.device;
  TRY(add_lane_probe(p, p->pipeline));
  pipeline_visit_programs(p->pipeline, take_program, p);
  TRY(jobs_run(device->threads, p->ingredients.count, examine, p));
  for (size_t i = 0; i < p->ingredients.count; i++) {
    ingredient *each = &p->ingredients.items[i];
    const vulkan_shader *shader = each->shader;
    if (shader) add_entry(p, SECTION_SPIRV, shader->spirv_key, shader->spirv.data, shader->spirv.bytes);
    if (each->driver_code.bytes)
      add_entry(p, SECTION_DRIVER, each->key, each->driver_code.data, each->driver_code.bytes);
    if (each->weight && add_entry(p, SECTION_WEIGHT, each->key, NULL, each->weight->bytes))
      each->section = p->contents.sections.count - 1;
  }
  for (const journal_entry *entry = p->journal.newest; entry; entry = entry->older)
    add_entry(p, SECTION_TIMING, entry->key, entry->data, entry->bytes);
  add_target(p, package_target_key(device),
             (tn_package_target_info){device->info.name, device->info.driver, description,
                                      .is_tuned = p->desc.tune});
  return TN_OK;
}

static void keep_target(packing *p, const package_target *target) {
  hash_table own = {.memory = &p->memory};
  for (size_t i = 0; target->keys && i < target->keys->bytes / sizeof(hash128); i++)
    hash_table_set(&own, ((const hash128 *)target->keys->data)[i], 1);
  const package_contents *earlier = &p->asked.earlier->contents;
  for (size_t i = 0; i < earlier->sections.count; i++) {
    const section *each = &earlier->sections.items[i];
    if (each->kind >= SECTION_SPIRV && (!target->keys || hash_table_get(&own, each->key)))
      add_entry(p, each->kind, each->key, each->data, each->bytes);
  }
  add_target(p, target->key, target->info);
}

// Another release or precision would find next to nothing of them.
static void keep_other_devices(packing *p, const char *description) {
  const tn_package *earlier = p->asked.earlier;
  if (!earlier || !earlier->info.is_trusted || earlier->options.precision != p->desc.precision ||
      strcmp(earlier->info.version, tn_version()) != 0)
    return;
  for (size_t i = 0; i < earlier->targets.count; i++) {
    const package_target *each = &earlier->targets.items[i];
    bool is_replaced = p->asked.device && hash_equal(each->key, package_target_key(p->asked.device)) &&
                       (!*each->info.description || strcmp(each->info.description, description) == 0);
    if (!is_replaced && !each->info.is_described) keep_target(p, each);
  }
}

static tn_status take_description(packing *p, const char *json) {
  vulkan_physical physical;
  description_text plain;
  TRY(description_read(json, &physical));
  TRY(description_write(&physical, &plain));
  if (is_new(p, hash_name(plain.chars))) ARRAY_PUSH(&p->memory, p->described, physical);
  return TN_OK;
}

static tn_status take_descriptions(packing *p) {
  const tn_package_desc *asked = &p->asked;
  for (size_t i = 0; asked->earlier && i < asked->earlier->targets.count; i++) {
    const tn_package_target_info *each = &asked->earlier->targets.items[i].info;
    if (each->is_described)
      TRY(fail_context(take_description(p, each->description), "the earlier package's description %zu", i));
  }
  for (size_t i = 0; i < asked->description_count; i++)
    TRY(fail_context(take_description(p, asked->descriptions ? asked->descriptions[i] : NULL),
                     "description %zu of %zu", i + 1, asked->description_count));
  return TN_OK;
}

static bool widens_from_samples(const tn_device *device, tn_units units) {
  return device && device->info.gpu_types & 1U << TN_TYPE_F16 &&
         (units ? units : device->default_units) & DEVICE_UNITS;
}

// A runtime without a shader compiler must find every shader that it will ever need.
static tn_status check_needs_no_compiler(const packing *p) {
  const tn_package *earlier = p->asked.earlier;
  if (p->desc.just_in_time)
    return fail(TN_ERROR_UNSUPPORTED,
                "a package for a described GPU can't compile shapes just in time. List them all.");
  if (!precision_narrows(p->desc.precision)) return TN_OK;
  if (p->desc.sample_count) {
    if (widens_from_samples(p->asked.device ? p->asked.device : p->asked.sample_device, p->desc.units))
      return TN_OK;
    return fail(TN_ERROR_UNSUPPORTED,
                "the samples need a Vulkan device with fp16 to run on. A software one will do.");
  }
  if (earlier && package_has_descriptions(earlier) && earlier->options.precision == p->desc.precision)
    return TN_OK;
  return fail(TN_ERROR_ARGUMENT,
              "a package for a described GPU needs samples in this precision, since a runtime with no "
              "shader compiler can't repair fp16. Give typical inputs, with --samples DIR or `samples`.");
}

// Only what the samples teach is kept, so no shape is compiled ahead.
static tn_status run_samples(packing *p) {
  if (!p->asked.sample_device) return fail(TN_ERROR_ARGUMENT, "samples need a device to run on. Give one.");
  tn_compile_desc trial = p->desc;
  trial.shape_count = trial.dim_count = trial.profile_count = trial.image_count = trial.range_count = 0;
  trial.just_in_time = true;
  trial.tune = false;
  trial.placement = TN_PLACEMENT_ESTIMATE;
  return tn_compile(p->asked.sample_device, p->graph, &trial, &p->pipeline);
}

static void take_spirv(void *context, const vulkan_program *program) {
  packing *p = context;
  for (size_t i = 0; i < program->shaders.count; i++) {
    const vulkan_shader *shader = program->shaders.items[i].shader;
    bool is_stored = hash_table_get(&p->stored, shader->spirv_key);
    add_entry(p, SECTION_SPIRV, shader->spirv_key,
              is_stored ? NULL : arena_copy(&p->memory, shader->spirv.data, shader->spirv.bytes),
              shader->spirv.bytes);
  }
}

static void drop_absent(packing *p) {
  tn_pipeline_release(p->absent_pipeline);
  tn_device_release(p->absent);
  p->absent_pipeline = NULL;
  p->absent = NULL;
}

// Its weights are packed as it loads, so that the package holds them once.
static tn_status add_described(packing *p, const vulkan_physical *physical) {
  const tn_device *present = p->asked.device ? p->asked.device : p->asked.sample_device;
  tn_compile_desc options = p->desc;
  options.sample_count = 0;
  options.tolerance = 0;
  options.tune = false;
  options.plugin = NULL;
  TRY(device_create_absent(physical, present ? thread_pool_size(present->threads) : 0, &p->absent));
  TRY(pipeline_compile(p->absent, p->graph, &options, &physical->caps, &p->absent_pipeline));
  for (size_t i = 0; i < p->absent_pipeline->info.profile_count; i++) {
    const specialisation *profile = p->absent_pipeline->profiles[i];
    if (profile->question)
      return fail(TN_ERROR_UNSUPPORTED,
                  "%s has a size that depends on data, so its shaders can't be made ahead",
                  profile->question);
  }
  TRY(add_lane_probe(p, p->absent_pipeline));
  pipeline_visit_programs(p->absent_pipeline, take_spirv, p);
  description_text plain;
  TRY(description_write(physical, &plain));
  add_target(p, hash_name(plain.chars),
             (tn_package_target_info){physical->name, physical->driver, plain.chars, true});
  drop_absent(p);
  return TN_OK;
}

// Without a compile, at least the options should suit the graph.
static tn_status check_uncompiled(packing *p) {
  profile_list profiles = {0};
  TRY(tn_graph_check(p->graph));
  return profiles_expand(p->graph, &p->desc, &p->memory, &profiles);
}

// The device at hand is the last target.
static tn_status add_targets(packing *p) {
  tn_device *device = p->asked.device;
  TRY(take_descriptions(p));
  if (p->described.count) TRY(check_needs_no_compiler(p));
  if (device || p->desc.sample_count) TRY(device ? compile_on_device(p) : run_samples(p));
  TRY(add_options(p));
  if (!device) TRY(check_uncompiled(p));
  description_text description = {""};
  if (device && device->vulkan) TRY(description_measure(device->vulkan, &description));
  for (size_t i = 0; i < p->described.count; i++)
    TRY(fail_context(add_described(p, &p->described.items[i]), "for \"%s\"", p->described.items[i].name));
  keep_other_devices(p, description.chars);
  return device ? add_compiled(p, description.chars) : TN_OK;
}

static tn_status pack_weight(void *context, size_t index, int worker) {
  (void)worker;
  const packing *p = context;
  const ingredient *each = &p->ingredients.items[index];
  if (!each->section) return TN_OK;
  return cpu_pack_weight(p->asked.device->threads, each->plan, each->weight,
                         p->data + p->contents.sections.items[each->section].offset);
}

static void copy_sections(const packing *p) {
  for (size_t i = 0; i < p->contents.sections.count; i++) {
    const section *each = &p->contents.sections.items[i];
    if (each->data) memcpy(p->data + each->offset, each->data, each->bytes);
  }
  uint8_t *at = p->data + p->contents.sections.items[0].offset;
  for (size_t i = 0; i < p->image.count; i++) {
    memcpy(at, p->image.pieces[i].data, p->image.pieces[i].bytes);
    at += p->image.pieces[i].bytes;
  }
}

static tn_status pack(void *context) {
  packing *p = context;
  p->seen.memory = p->stored.memory = &p->memory;
  TRY(add_graph(p));
  TRY(add_targets(p));
  uint64_t bytes = format_lay_out(&p->contents);
  TRY(limit_check(LIMIT_HOST_BYTES, bytes, "its package needs"));
  TRY(package_file_create(bytes, &p->file, &p->data));
  copy_sections(p);
  if (p->asked.device) TRY(jobs_run(p->asked.device->threads, p->ingredients.count, pack_weight, p));
  format_seal(&p->contents, p->data, p->file->bytes, &p->memory);
  return TN_OK;
}

static tn_status open_packed(void *context) {
  const packing *p = context;
  return package_open(p->file, TN_PACKAGE_TRUSTED, p->package);
}

static tn_status read_desc(const tn_package_desc *desc, packing *p) {
  const tn_package_desc *asked = &p->asked;
  TRY(DESC_READ(tn_package_desc, desc, &p->asked));
  if (asked->earlier) TRY(object_check(asked->earlier, "earlier package"));
  if (asked->device) TRY(device_check(asked->device));
  if (asked->sample_device) TRY(device_check(asked->sample_device));
  TRY(DESC_READ(tn_compile_desc,
                asked->compile || !asked->earlier ? asked->compile : &asked->earlier->options, &p->desc));
  p->desc.struct_size = sizeof p->desc;
  if (asked->earlier) package_add_widenings(asked->earlier, &p->desc);
  return TN_OK;
}

tn_status tn_package_assemble(tn_graph *graph, const tn_package_desc *desc, tn_package **package) {
  CLEAR_RESULT(package);
  packing p = {0};
  TRY(object_check(graph, "graph"));
  TRY(read_desc(desc, &p));
  TRY(graph_settle(graph, &p.graph));
  tn_status status = limits_guard(&graph->limits, pack, &p);
  for (size_t i = 0; i < p.ingredients.count; i++) free(p.ingredients.items[i].driver_code.data);
  drop_absent(&p);
  tn_pipeline_release(p.pipeline);
  object_release(p.graph);
  free(p.probe.data);
  arena_free(&p.journal.memory);
  arena_free(&p.memory);
  p.package = package;
  if (status == TN_OK) return limits_guard(&graph->limits, open_packed, &p);
  object_release(p.file);
  return status;
}

tn_status tn_package_create(tn_device *device, tn_graph *graph, const tn_compile_desc *desc,
                            tn_package **package) {
  CLEAR_RESULT(package);
  return tn_package_assemble(graph, &(tn_package_desc){sizeof(tn_package_desc), desc, device}, package);
}
