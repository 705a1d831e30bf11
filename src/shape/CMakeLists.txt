keel_layer(shape SOURCES dim.cpp shape.cpp USES keel_base)
