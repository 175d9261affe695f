// Compiles a graph, and gathers all that a later compile could skip.
#include "base/jobs.h"
#include "formats/package.h"
#include "formats/package_graph.h"
#include "formats/package_options.h"
#include "frontend/onnx/image.h"
#include "runtime/pipeline/pipeline.h"
#include "runtime/pipeline/profiles.h"
#include "units/cpu/portable/cpu.h"

#include <stdlib.h>
#include <string.h>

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
  tn_device *device;
  tn_graph *graph;
  tn_compile_desc desc;
  arena memory;
  tn_pipeline *pipeline;
  cache_journal journal;
  hash_table seen;
  ARRAY(ingredient) ingredients;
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

static void add_target(packing *p) {
  text names = {.memory = &p->memory};
  options_add_string(&names, p->device->info.name);
  options_add_string(&names, p->device->info.driver);
  options_add_string(&names, p->desc.tune ? "tuned" : "");
  add_section(p, SECTION_TARGET, package_target_key(p->device), names.chars, names.length);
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
  each->key = vulkan_shader_driver_key(p->device->vulkan, each->shader);
  return vulkan_shader_export(p->device->vulkan, each->shader, &each->driver_code);
}

static tn_status add_compiled(packing *p) {
  disk_cache_journal(&p->journal);
  tn_status status = tn_compile(p->device, p->graph, &p->desc, &p->pipeline);
  disk_cache_journal(NULL);
  TRY(status);
  TRY(add_options(p));
  add_target(p);
  pipeline_visit_programs(p->pipeline, take_program, p);
  TRY(jobs_run(p->device->threads, p->ingredients.count, examine, p));
  for (size_t i = 0; i < p->ingredients.count; i++) {
    ingredient *each = &p->ingredients.items[i];
    const vulkan_shader *shader = each->shader;
    if (shader && is_new(p, hash_string(shader->spirv_key, "section")))
      add_section(p, SECTION_SPIRV, shader->spirv_key, shader->spirv.data, shader->spirv.bytes);
    if (each->driver_code.bytes)
      add_section(p, SECTION_DRIVER, each->key, each->driver_code.data, each->driver_code.bytes);
    if (!each->weight || !is_new(p, each->key)) continue;
    each->section = p->contents.sections.count;
    add_section(p, SECTION_WEIGHT, each->key, NULL, each->weight->bytes);
  }
  for (const journal_entry *entry = p->journal.newest; entry; entry = entry->older)
    if (is_new(p, entry->key)) add_section(p, SECTION_TIMING, entry->key, entry->data, entry->bytes);
  return TN_OK;
}

// Without a compile, at least the options should suit the graph.
static tn_status check_uncompiled(packing *p) {
  profile_list profiles = {0};
  if (p->desc.sample_count) return fail(TN_ERROR_ARGUMENT, "samples need a device to run on. Give one.");
  TRY(add_options(p));
  TRY(tn_graph_check(p->graph));
  return profiles_expand(p->graph, &p->desc, &p->memory, &profiles);
}

static tn_status pack_weight(void *context, size_t index, int worker) {
  (void)worker;
  const packing *p = context;
  const ingredient *each = &p->ingredients.items[index];
  if (!each->section) return TN_OK;
  return cpu_pack_weight(p->device->threads, each->plan, each->weight,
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
  p->seen.memory = &p->memory;
  TRY(add_graph(p));
  TRY(p->device ? add_compiled(p) : check_uncompiled(p));
  uint64_t bytes = format_lay_out(&p->contents);
  TRY(limit_check(LIMIT_HOST_BYTES, bytes, "its package needs"));
  TRY(package_file_create(bytes, &p->file, &p->data));
  copy_sections(p);
  if (p->device) TRY(jobs_run(p->device->threads, p->ingredients.count, pack_weight, p));
  format_seal(&p->contents, p->data, p->file->bytes, &p->memory);
  return TN_OK;
}

static tn_status open_packed(void *context) {
  const packing *p = context;
  return package_open(p->file, TN_PACKAGE_TRUSTED, p->package);
}

tn_status tn_package_create(tn_device *device, tn_graph *graph, const tn_compile_desc *desc,
                            tn_package **package) {
  CLEAR_RESULT(package);
  packing p = {.device = device};
  TRY(object_check(graph, "graph"));
  TRY(DESC_READ(tn_compile_desc, desc, &p.desc));
  p.desc.struct_size = sizeof p.desc;
  TRY(graph_settle(graph, &p.graph));
  tn_status status = limits_guard(&graph->limits, pack, &p);
  for (size_t i = 0; i < p.ingredients.count; i++) free(p.ingredients.items[i].driver_code.data);
  tn_pipeline_release(p.pipeline);
  object_release(p.graph);
  arena_free(&p.journal.memory);
  arena_free(&p.memory);
  p.package = package;
  if (status == TN_OK) return limits_guard(&graph->limits, open_packed, &p);
  object_release(p.file);
  return status;
}
