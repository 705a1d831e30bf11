# It needs little else of KeelRT, so that its fuzzer builds quickly.
keel_layer(gpu_code EFFORT cold SOURCES fatbin.cpp gpu_code.cpp support.cpp USES keel_nvidia)
