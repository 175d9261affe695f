#include "commands/commands.h"
#include "formats/json.h"
#include "report/table.h"

#include <inttypes.h>

static tn_shape matrix_shape(const tn_device_info *device) {
  const uint32_t *sizes = device->matrix_shape;
  return (tn_shape){sizes[0] ? 3 : 0, {sizes[0], sizes[1], sizes[2]}};
}

static void print_json(const tn_device_list *list) {
  json_t *devices = json_array();
  for (size_t i = 0; i < tn_device_list_count(list); i++) {
    const tn_device_info *device = tn_device_list_at(list, i);
    tn_shape matrix = matrix_shape(device);
    json_push(devices, OBJECT({"index", json_integer(device->index)}, {"name", json_text(device->name)},
                              {"kind", json_text(tn_device_kind_name(device->kind))},
                              {"driver", json_text(device->driver)}, {"units", json_units(device->units)},
                              {"matrix_shape", json_shape(&matrix)},
                              {"memory_bytes", json_size(device->memory_bytes)}));
  }
  json_print(stdout, OBJECT({"devices", devices}, {"cpu_library", json_text(tn_cpu_library())}),
             JSON_INDENTED);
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
