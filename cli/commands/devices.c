#include "commands/commands.h"
#include "formats/json.h"
#include "report/table.h"

#include <inttypes.h>

static tn_shape matrix_shape(const tn_device_info *device) {
  const uint32_t *sizes = device->matrix_shape;
  return (tn_shape){sizes[0] ? 3 : 0, {sizes[0], sizes[1], sizes[2]}};
}

static void print_json(const tn_device_list *list) {
  json out = {.stream = stdout};
  json_object(&out, NULL);
  json_list(&out, "devices");
  for (size_t i = 0; i < tn_device_list_count(list); i++) {
    const tn_device_info *device = tn_device_list_at(list, i);
    tn_shape matrix = matrix_shape(device);
    json_object(&out, NULL);
    json_integer(&out, "index", device->index);
    json_string(&out, "name", device->name);
    json_string(&out, "kind", tn_device_kind_name(device->kind));
    json_string(&out, "driver", device->driver);
    json_units(&out, "units", device->units);
    json_shape(&out, "matrix_shape", &matrix);
    json_integer(&out, "memory_bytes", (int64_t)device->memory_bytes);
    json_object_end(&out);
  }
  json_list_end(&out);
  json_string(&out, "cpu_library", tn_cpu_library());
  json_object_end(&out);
}

static void print_table(const tn_device_list *list) {
  table rows = {.alignment = "rllllrl"};
  TABLE_ROW(&rows, "#", "name", "kind", "units", "matrix", "memory", "driver");
  for (size_t i = 0; i < tn_device_list_count(list); i++) {
    const tn_device_info *device = tn_device_list_at(list, i);
    tn_shape matrix = matrix_shape(device);
    TABLE_ROW(&rows, text_of("%" PRIu32, device->index), device->name, tn_device_kind_name(device->kind),
              units_text(device->units), matrix.rank ? shape_text(&matrix) : "",
              device->memory_bytes ? bytes_text(device->memory_bytes) : "", device->driver);
  }
  table_print(&rows);
  printf("\nThe cpu unit's products run on %s.\n",
         tn_cpu_library() ? tn_cpu_library() : "portable kernels, without oneDNN");
}

exit_status devices_command(const options *given) {
  tn_device_list *list = NULL;
  require(tn_device_list_create(&list));
  (given->json ? print_json : print_table)(list);
  if (tn_device_list_note(list)) note("%s", tn_device_list_note(list));
  tn_device_list_release(list);
  return EXIT_DONE;
}
