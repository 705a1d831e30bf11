keel_test(unit SOURCES dim_test.cpp half_test.cpp USES keel_shape)
add_test(NAME unit COMMAND keel_unit_test)
