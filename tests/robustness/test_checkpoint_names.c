// A variable's name may hold any bytes, and its checkpoint holds them as they are.
#include "api.h"

#include "base/file.h"

#include <string.h>
#include <tenon/build.h>

#define PATH "names.safetensors"
#define NAME "caf\xE9 \xC3\xA9\xF4\x8F\xBF\xBF\x80"
#define ENTRY "\":{\"dtype\":\"U8\",\"shape\":[1],\"data_offsets\":[0,1]}}"

static void a_name_that_is_not_utf8_is_loaded_and_saved(void **state) {
  (void)state;
  // The first release wrote each escape as a number.
  static const char stored[] = "\x48\0\0\0\0\0\0\0{\"" NAME "\\u0022" ENTRY "  \x07";
  static const char saved[] = "\x48\0\0\0\0\0\0\0{\"" NAME "\\\"" ENTRY "      \x07";
  tn_device *device;
  tn_graph *g;
  OK(tn_device_create(TN_DESC(tn_device_desc, .units = TN_UNIT_CPU), &device));
  OK(tn_graph_create(&g));
  tn_variable(g, NAME "\"", TN_TYPE_U8, TN_SHAPE(1), NULL);
  OK(file_write(PATH, stored, sizeof stored - 1));
  OK(tn_variables_load(device, g, PATH, 0));
  OK(tn_variables_save(device, g, PATH));
  readable_file opened;
  file_start file;
  OK(file_open(PATH, &opened));
  OK(file_read_start(&opened, &file));
  assert_int_equal(file.bytes, sizeof saved - 1);
  assert_memory_equal(file.data, saved, file.bytes);
  file_close(&opened);
  tn_graph_release(g);
  tn_device_release(device);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(a_name_that_is_not_utf8_is_loaded_and_saved)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
