keel_layer(archive EFFORT cold SOURCES container.cpp engine_file.cpp record_sets.cpp timing_cache.cpp USES keel_onnx)
