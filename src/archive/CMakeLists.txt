keel_layer(archive SOURCES container.cpp engine_file.cpp record_sets.cpp timing_cache.cpp USES keel_onnx)
