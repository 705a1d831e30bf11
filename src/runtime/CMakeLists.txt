keel_layer(runtime SOURCES arena.cpp binding.cpp engine.cpp frame.cpp step_record.cpp step_timer.cpp
                           working_memory.cpp USES keel_plan)
