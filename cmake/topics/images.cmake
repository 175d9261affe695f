# The tests and the benchmark of images need an application that has some.
find_library(VULKAN_LOADER vulkan)
if(TENON_BUILD_TESTS AND VULKAN_LOADER)
  add_library(image_rig SHARED tests/image_rig/rig.c)
  target_include_directories(image_rig PUBLIC tests/image_rig)
  target_link_libraries(image_rig PUBLIC tenon::tenon PRIVATE ${VULKAN_LOADER})
  set_target_properties(image_rig PROPERTIES BUILD_RPATH_USE_ORIGIN ON)
endif()
