keel_layer(plan SOURCES loop_program.cpp USES keel_shape)
