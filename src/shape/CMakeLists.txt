keel_layer(shape EFFORT kernels SOURCES dim.cpp shape.cpp USES keel_base)
