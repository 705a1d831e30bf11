keel_layer(shape SOURCES dim.cpp USES keel_base)
