// tenon compile: a package, or with --glsl a function for a shader.
#include "commands/commands.h"
#include "formats/encoding.h"
#include "support/files.h"
#include "support/job.h"
#include "support/package.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <tenon/glsl.h>

// Where the ending of a path's last part starts, or else the path's end.
static int stem_length(const char *path) {
  const char *dot = strrchr(path, '.'), *name = path_name(path);
  return (int)(dot && dot > name ? (size_t)(dot - path) : strlen(path));
}

typedef struct product {
  const char *path;
  const void *data;
  size_t bytes;
} product;

// Writes files of one folder, all or none.
static void publish(const product *files, size_t count) {
  make_folder_of(files->path);
  for (size_t i = 0; i < count; i++) {
    fwrite(files[i].data, 1, files[i].bytes, draft_open(files[i].path)); // closing it reports a failure
    draft_close();
  }
  drafts_publish();
  progress_clear();
}

static tn_glsl_desc glsl_desc(job *work) {
  const options *given = work->given;
  tn_glsl_desc desc = {sizeof desc,        given->function_name, given->shapes,
                       given->shape_count, given->dims,          given->dim_count};
  if (given->matrix.is_given) {
    memcpy(desc.matrix_shape, given->matrix.shape, sizeof desc.matrix_shape);
    desc.subgroup_size = given->matrix.subgroup_size;
  } else if (!given->portable) {
    const tn_device_info *device = tn_device_get_info(job_device(work));
    memcpy(desc.matrix_shape, device->matrix_shape, sizeof desc.matrix_shape);
    desc.subgroup_size = device->matrix_shape[0] ? device->subgroup_size : 0;
  }
  return desc;
}

static void write_glsl(job *work) {
  const options *given = work->given;
  const char *path = given->output_file, *weights = text_of("%.*s.bin", stem_length(path), path);
  if (strcmp(path, weights) == 0)
    quit(EXIT_BAD_INPUT, "%s would also be the weights' name. Give -o FILE.glsl.", path);
  refuse_if_protected(weights);
  tn_glsl_desc desc = glsl_desc(work);
  tn_glsl *glsl = NULL;
  require_of(given->model, tn_glsl_create(work->graph, &desc, &glsl));
  const tn_glsl_info *info = tn_glsl_get_info(glsl);
  product files[] = {{path, info->source, strlen(info->source)},
                     {weights, info->weights, info->weight_bytes}};
  publish(files, COUNT_OF(files));
  if (given->json) {
    json_t *report = OBJECT(
        {"model", json_text(given->model)}, {"file", json_text(path)}, {"weights_file", json_text(weights)},
        {"weight_bytes", json_size(info->weight_bytes)}, {"multiply_adds", json_size(info->multiply_adds)});
    json_print(stdout, report, JSON_INDENTED);
  } else {
    printf("%s: a function of %" PRIu64 " multiply-adds\n%s: %s of weights\n", printable(path),
           info->multiply_adds, printable(weights), bytes_text(info->weight_bytes));
  }
  tn_glsl_release(glsl);
}

static tn_compile_desc package_desc(job *work) {
  const options *given = work->given;
  if (!given->just_in_time && !given->package) job_read_inputs(work, assign_input_files(given, work->graph));
  tn_compile_desc desc = job_compile_desc(work);
  desc.just_in_time |= given->just_in_time;
  // The other commands have no images, so only this one takes them over.
  const tn_compile_desc *own = given->package ? tn_package_get_info(given->package)->options : NULL;
  bool keeps_images = own && !given->image_count;
  desc.images = keeps_images ? own->images : given->images;
  desc.image_count = keeps_images ? own->image_count : given->image_count;
  desc.widenings = own ? own->widenings : NULL;
  desc.widening_count = own ? own->widening_count : 0;
  if (own && !given->has_own_shapes) {
    job_take_shapes(&desc, &(tn_profile){own->shapes, own->shape_count, own->dims, own->dim_count});
    desc.profiles = own->profiles;
    desc.profile_count = own->profile_count;
  } else if (!work->inputs.count) {
    job_take_shapes(&desc, &(tn_profile){given->shapes, given->shape_count, given->dims, given->dim_count});
  }
  return desc;
}

static const char *read_description(const char *path, bool has_images) {
  if (strcmp(path, "baseline") == 0)
    return text_of("{\"name\": \"baseline\", \"capabilities\": {\"writes_formatless_images\": %s}}",
                   has_images ? "true" : "false");
  file_bytes file = read_file(path);
  const char *text = decode_text(&file);
  free(file.data);
  if (!text) quit(EXIT_BAD_INPUT, "%s is not text. Give a report from \"tenon doctor\".", path);
  return text;
}

static bool has_target(const tn_package *package, const tn_package_target_info *wanted) {
  for (size_t i = 0; i < tn_package_get_info(package)->target_count; i++) {
    const tn_package_target_info *each = tn_package_target(package, i);
    if (strcmp(each->device, wanted->device) == 0 && strcmp(each->driver, wanted->driver) == 0 &&
        each->is_described == wanted->is_described &&
        (!*wanted->description || strcmp(each->description, wanted->description) == 0))
      return true;
  }
  return false;
}

static void note_dropped_targets(const tn_package *earlier, const tn_package *package) {
  const tn_package_info *info = tn_package_get_info(earlier);
  for (size_t i = 0; i < info->target_count; i++) {
    const tn_package_target_info *each = tn_package_target(earlier, i);
    if (!each->is_described && !has_target(package, each))
      note("Note: what was compiled on %s is left out. %s", printable(each->device),
           info->is_trusted ? "It was for another precision or release."
                            : "If you trust its source, --trusted keeps it.");
  }
}

static void check_package_flags(const options *given) {
  bool is_described = given->descriptions.count;
  if (given->portable && is_described)
    quit(EXIT_BAD_INPUT, "--portable keeps no shaders. Leave out it or --for.");
  if (given->tune && (given->portable || is_described))
    quit(EXIT_BAD_INPUT, "--tune needs a device. Leave out %s.", is_described ? "--for" : "--portable");
  if (given->portable && given->samples)
    quit(EXIT_BAD_INPUT, "--samples needs a device. Leave out --portable.");
}

static void write_package(job *work) {
  const options *given = work->given;
  check_package_flags(given);
  tn_compile_desc compile = package_desc(work);
  const char **descriptions = keep(given->descriptions.count, sizeof *descriptions);
  for (size_t i = 0; i < given->descriptions.count; i++)
    descriptions[i] = read_description(given->descriptions.words[i], compile.image_count);
  refuse_if_protected(given->output_file);
  tn_package_desc desc = {sizeof desc, &compile, .descriptions = descriptions, given->descriptions.count,
                          .earlier = given->portable ? NULL : given->package};
  if (!given->portable && !desc.description_count) desc.device = job_device(work);
  if (compile.sample_count) desc.sample_device = job_device(work);
  tn_package *package = NULL;
  double start = now_ms();
  require_of(given->model, tn_package_assemble(work->graph, &desc, &package));
  double compile_ms = now_ms() - start;
  const tn_package_info *info = tn_package_get_info(package);
  publish(&(product){given->output_file, info->data, info->bytes}, 1);
  if (desc.earlier) note_dropped_targets(desc.earlier, package);
  if (info->options->widening_count)
    note("Note: it keeps %zu stretches of layers wider than fp16. \"tenon explain\" shows their steps.",
         info->options->widening_count);
  if (given->json) {
    json_t *report = OBJECT({"model", json_text(given->model)}, {"file", json_text(given->output_file)},
                            {"compile_ms", json_figure(compile_ms)}, {"package", package_json(package)});
    json_print(stdout, report, JSON_INDENTED);
  } else {
    printf("%s: %s\n", printable(given->output_file), package_text(package));
  }
  tn_package_release(package);
}

exit_status compile_command(const options *given) {
  if (!given->output_file)
    quit(EXIT_BAD_INPUT, "\"compile\" needs a file to write. Give -o FILE.%s.",
         given->glsl ? "glsl" : "tenon");
  if (!given->glsl && (given->function_name || given->matrix.is_given))
    quit(EXIT_BAD_INPUT, "--name and --matrix-shape are for a shader's function. Give --glsl too.");
  if (given->glsl && (given->descriptions.count || given->image_count))
    quit(EXIT_BAD_INPUT, "--for and --image are for a package. Leave out --glsl.");
  if (is_folder(given->output_file))
    quit(EXIT_BAD_INPUT, "%s is a folder. Give -o a file's name.", given->output_file);
  job work = job_open(given);
  (given->glsl ? write_glsl : write_package)(&work);
  job_close(&work);
  return EXIT_DONE;
}
