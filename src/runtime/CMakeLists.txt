keel_layer(runtime SOURCES arena.cpp binding.cpp engine.cpp frame.cpp USES keel_plan)
