if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE -O2)
set(CMAKE_CXX_STANDARD 23) # for std::expected
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Most of a file's compile time goes on the same templates, so the presets make each target one translation unit.
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

# The build tree has the layout of an installed one, so that programs find their parts the same way in both.
set(SANDBOXD_BIN ${PROJECT_BINARY_DIR}/bin)
set(SANDBOXD_LIBEXEC ${PROJECT_BINARY_DIR}/libexec/sandboxd)
set(SANDBOXD_SHARE ${PROJECT_BINARY_DIR}/share/sandboxd)

add_compile_options(-U_FORTIFY_SOURCE $<$<CONFIG:Release>:-D_FORTIFY_SOURCE=2> -Wall -Wextra -Wconversion -Werror
                    -Wno-missing-field-initializers -fstack-protector-strong -ffunction-sections -fdata-sections)
# GCC 12 reports overlapping copies inside std::string's operator+ (GCC bug 105329).
add_compile_options($<$<CXX_COMPILER_ID:GNU>:-Wno-restrict>)
add_compile_definitions(_GLIBCXX_ASSERTIONS SANDBOXD_VERSION="${PROJECT_VERSION}")
add_link_options(LINKER:-z,relro,-z,now,--gc-sections,--as-needed)
include_directories(${PROJECT_SOURCE_DIR}/src ${PROJECT_SOURCE_DIR}/include)

function(sandboxd_sanitize target)
  if(SANDBOXD_SANITIZE)
    target_compile_options(${target} PRIVATE -fsanitize=address,undefined -fno-sanitize-recover=all)
    target_compile_options(${target} PRIVATE $<$<CXX_COMPILER_ID:Clang>:-fsanitize=fuzzer-no-link>)
    target_link_options(${target} PUBLIC -fsanitize=address,undefined)
  endif()
endfunction()

# sandboxd_library(name [IN_CELL] SOURCES ... USES ...)
# IN_CELL code is linked into the static init, which cannot carry the sanitizers' runtime.
function(sandboxd_library name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "IN_CELL" "" "SOURCES;USES")
  add_library(${name} STATIC ${arg_SOURCES})
  target_link_libraries(${name} PUBLIC ${arg_USES})
  if(NOT arg_IN_CELL)
    sandboxd_sanitize(${name})
  endif()
endfunction()

# sandboxd_program(name [IN_CELL] FOLDER dir SOURCES ... USES ...)
function(sandboxd_program name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "IN_CELL" "FOLDER" "SOURCES;USES")
  add_executable(${name} ${arg_SOURCES})
  target_link_libraries(${name} PRIVATE ${arg_USES})
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${arg_FOLDER})
  if(arg_IN_CELL)
    target_link_options(${name} PRIVATE -static-pie)
  else()
    target_link_options(${name} PRIVATE -pie)
    sandboxd_sanitize(${name})
  endif()
endfunction()

# Copies files of the current source folder into the build tree, writable by their owner alone.
function(sandboxd_copy destination)
  foreach(file ${ARGN})
    configure_file(${file} ${destination}/${file} COPYONLY NO_SOURCE_PERMISSIONS)
  endforeach()
endfunction()

# Writes generated/`output`: for each of these files of docs/schemas, a pair of `key` with its NAME, and its text.
function(sandboxd_embed_schemas output key)
  foreach(name ${ARGN})
    set(path ${PROJECT_SOURCE_DIR}/docs/schemas/${name}.json)
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${path})
    file(READ ${path} text)
    string(REPLACE NAME ${name} own_key ${key})
    string(APPEND pairs "std::pair{\"${own_key}\", R\"json(${text})json\"},\n")
  endforeach()
  file(CONFIGURE OUTPUT generated/${output} CONTENT "@pairs@" @ONLY)
endfunction()
