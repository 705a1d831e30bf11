keel_layer(nvidia EFFORT cold SOURCES cards.cpp drivers.cpp USES keel_base)
