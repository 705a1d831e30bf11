# libFuzzer targets; scripts/fuzz.sh runs them. Other compilers only compile them, so that they cannot rot.

# keel_fuzzer(NAME SOURCES file... USES target...) declares the program keel_fuzz_NAME.
function(keel_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;USES")
  if(KEELRT_SANITIZE MATCHES "fuzzer")
    add_executable(keel_fuzz_${name} ${arg_SOURCES})
    target_link_options(keel_fuzz_${name} PRIVATE -fsanitize=fuzzer)
  else()
    add_library(keel_fuzz_${name} OBJECT ${arg_SOURCES})
  endif()
  target_link_libraries(keel_fuzz_${name} PRIVATE ${arg_USES})
endfunction()

keel_fuzzer(archives SOURCES archives.cpp USES keel_archive)
keel_fuzzer(genai_config SOURCES genai_config.cpp USES keel_generation)
keel_fuzzer(gpu_code SOURCES gpu_code.cpp USES keel_gpu_code)
keel_fuzzer(images SOURCES images.cpp USES keel_pictures)
keel_fuzzer(model SOURCES model.cpp USES keelrt)
if(TARGET keel_wire)
  keel_fuzzer(requests SOURCES requests.cpp USES keel_wire)
endif()
keel_fuzzer(tensors SOURCES tensors.cpp USES keel_tensor_files)
