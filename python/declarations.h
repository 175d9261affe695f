// What the Python package knows of the library. The preprocessor leaves no macros, so those that it needs
// become constants here.
#include "../integrations/tensorflow/plugin.h"

#include <tenon/tenon.h>

enum {
  MAX_RANK = TN_MAX_RANK,
  DESCRIPTION_BYTES = TN_DESCRIPTION_BYTES,
  MAX_WINDOW_RANK = TN_MAX_WINDOW_RANK
};
