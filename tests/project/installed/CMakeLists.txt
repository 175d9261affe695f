# Another project's view of Tenon: installed, or with -DTENON_URL, fetched.
cmake_minimum_required(VERSION 3.21)
project(client LANGUAGES C)

if(TENON_URL)
  include(FetchContent)
  FetchContent_Declare(tenon GIT_REPOSITORY ${TENON_URL} GIT_TAG ${TENON_TAG})
  FetchContent_MakeAvailable(tenon)
else()
  find_package(tenon 0.1 CONFIG REQUIRED)
endif()

add_executable(client client.c)
target_link_libraries(client PRIVATE tenon::tenon)
add_executable(client_static client.c)
target_link_libraries(client_static PRIVATE tenon::static)
