# For a release: what the command reads files with, from pinned sources. Sets `command_licences`.
# A system's libzip would bring a library of ciphers along, and its libtiff half a dozen rare codecs.
function(tenon_build_without name)
  list(TRANSFORM ARGN REPLACE "(.+)" "-D\\1=OFF")
  tenon_build_dependency(${name} ${ARGN} ${image_library_hints} -DCMAKE_POLICY_VERSION_MINIMUM=3.5)
  target_include_directories(tenon_file_libraries SYSTEM INTERFACE ${${name}_prefix}/include)
  set(${name}_prefix ${${name}_prefix} PARENT_SCOPE)
  set(${name}_source ${${name}_source} PARENT_SCOPE)
endfunction()

if(WIN32)
  find_library(ZLIB_ARCHIVE libz.a REQUIRED) # the toolchain's
  set(image_library_hints -DZLIB_LIBRARY=${ZLIB_ARCHIVE})
  tenon_build_without(libpng PNG_SHARED PNG_TESTS PNG_TOOLS)
  tenon_build_without(libjpeg ENABLE_SHARED WITH_TURBOJPEG WITH_SIMD)
  list(APPEND image_library_hints -DJPEG_INCLUDE_DIR=${libjpeg_prefix}/include -DJPEG_LIBRARY=${libjpeg_prefix}/lib/libjpeg.a)
  add_library(PkgConfig::IMAGES INTERFACE IMPORTED GLOBAL)
  target_link_libraries(PkgConfig::IMAGES INTERFACE ${libpng_prefix}/lib/libpng16.a ${libjpeg_prefix}/lib/libjpeg.a
                                                    ${ZLIB_ARCHIVE})
  target_compile_definitions(tenon_file_libraries INTERFACE YAML_DECLARE_STATIC ZIP_STATIC)
else()
  set(image_library_hints -DCMAKE_PREFIX_PATH=${IMAGES_zlib_PREFIX})
endif()
tenon_build_without(libzip ENABLE_WINDOWS_CRYPTO ENABLE_GNUTLS ENABLE_MBEDTLS ENABLE_OPENSSL ENABLE_BZIP2 ENABLE_LZMA
                    ENABLE_ZSTD BUILD_TOOLS BUILD_REGRESS BUILD_OSSFUZZ BUILD_EXAMPLES BUILD_DOC)
tenon_build_without(libtiff tiff-tools tiff-tests tiff-contrib tiff-docs cxx libdeflate jbig lerc lzma zstd webp jpeg12)
set(programs ANIM_UTILS CWEBP DWEBP GIF2WEBP IMG2WEBP VWEBP WEBPINFO WEBPMUX EXTRAS)
list(TRANSFORM programs PREPEND WEBP_BUILD_)
tenon_build_without(libwebp ${programs} WEBP_USE_THREAD)
tenon_build_without(libyaml BUILD_TESTING)

# giflib has no CMake build.
tenon_obtain_source(giflib giflib_source)
set(giflib_files dgif_lib.c gif_err.c gifalloc.c openbsd-reallocarray.c)
list(TRANSFORM giflib_files PREPEND ${giflib_source}/)
add_library(tenon_giflib STATIC ${giflib_files})
target_compile_options(tenon_giflib PRIVATE -w)
target_include_directories(tenon_giflib SYSTEM INTERFACE ${giflib_source})
set_target_properties(tenon_giflib PROPERTIES C_EXTENSIONS ON EXPORT_COMPILE_COMMANDS OFF)

# OpenEXR's own build would add its C++ libraries, and Imath. Its C core needs neither, only these headers.
tenon_obtain_source(openexr openexr_source)
set(openexr_headers ${PROJECT_BINARY_DIR}/generated/openexr)
file(CONFIGURE OUTPUT ${openexr_headers}/ImathConfig.h CONTENT "")
file(CONFIGURE OUTPUT ${openexr_headers}/IlmThreadConfig.h CONTENT "")
file(CONFIGURE OUTPUT ${openexr_headers}/OpenEXRConfigInternal.h CONTENT "")
file(CONFIGURE OUTPUT ${openexr_headers}/OpenEXRConfig.h CONTENT "#define OPENEXR_EXPORT
#define OPENEXR_VERSION_MAJOR 3\n#define OPENEXR_VERSION_MINOR 1\n#define OPENEXR_VERSION_PATCH 13\n")
file(GLOB openexr_files ${openexr_source}/src/lib/OpenEXRCore/*.c)
add_library(tenon_openexr STATIC ${openexr_files})
target_compile_options(tenon_openexr PRIVATE -w $<$<BOOL:${WIN32}>:-DSTRSAFE_NO_DEPRECATE>)
target_include_directories(tenon_openexr SYSTEM PUBLIC ${openexr_source}/src/lib/OpenEXRCore ${openexr_headers})
target_link_libraries(tenon_openexr PRIVATE PkgConfig::IMAGES)
set_target_properties(tenon_openexr PROPERTIES C_EXTENSIONS ON EXPORT_COMPILE_COMMANDS OFF)

target_include_directories(tenon_file_libraries SYSTEM INTERFACE ${jansson_prefix}/include)
target_link_libraries(tenon_file_libraries INTERFACE ${jansson_prefix}/lib/libjansson.a ${libzip_prefix}/lib/libzip.a
                      ${libtiff_prefix}/lib/libtiff.a ${libwebp_prefix}/lib/libwebpdemux.a ${libwebp_prefix}/lib/libwebpmux.a
                      ${libwebp_prefix}/lib/libwebp.a ${libwebp_prefix}/lib/libsharpyuv.a ${libyaml_prefix}/lib/libyaml.a
                      tenon_giflib tenon_openexr PkgConfig::IMAGES)
set(command_licences ${libzip_source}/LICENSE ${libtiff_source}/LICENSE.md ${libwebp_source}/COPYING
                     ${libyaml_source}/License ${giflib_source}/COPYING ${openexr_source}/LICENSE.md)
