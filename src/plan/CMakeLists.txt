keel_layer(plan SOURCES loop_program.cpp operations.cpp plan_text.cpp USES keel_shape)
