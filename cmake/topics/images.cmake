find_library(VULKAN_LOADER vulkan)
if(NOT TENON_BUILD_TESTS OR NOT VULKAN_LOADER)
  return()
endif()

# The tests and the benchmark of images need an application that has some.
add_library(image_rig SHARED tests/support/image_rig/rig.c)
target_include_directories(image_rig PUBLIC tests/support/image_rig)
target_link_libraries(image_rig PUBLIC tenon::tenon PRIVATE ${VULKAN_LOADER})
set_target_properties(image_rig PROPERTIES BUILD_RPATH_USE_ORIGIN ON)

add_executable(bench_images bench/images/images.c examples/upscaler/network.c)
target_include_directories(bench_images PRIVATE examples/upscaler)
target_link_libraries(bench_images PRIVATE image_rig m)
set_target_properties(bench_images PROPERTIES OUTPUT_NAME images BUILD_RPATH_USE_ORIGIN ON
                                              RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bench)

if(TARGET upscaler_main)
  add_executable(upscaler_spied tests/support/image_rig/spy.c $<TARGET_OBJECTS:upscaler_main> $<TARGET_OBJECTS:upscaler_parts>)
  target_link_libraries(upscaler_spied PRIVATE tenon_internal PkgConfig::UPSCALER ${VULKAN_LOADER})
  foreach(name malloc calloc realloc aligned_alloc vkGetInstanceProcAddr vkQueueSubmit vkWaitForFences vkWaitSemaphores
               vkQueueWaitIdle vkDeviceWaitIdle vkAllocateCommandBuffers vkAllocateDescriptorSets vkAllocateMemory
               vkCreateBuffer vkCreateImageView vkCreateShaderModule)
    target_link_options(upscaler_spied PRIVATE LINKER:--wrap=${name})
  endforeach()
endif()
