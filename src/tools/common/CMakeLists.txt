set(ZLIB_USE_STATIC_LIBS ON)
find_package(ZLIB REQUIRED)

keel_layer(tensor_files SOURCES axis_roles.cpp files.cpp host_tensor.cpp npy.cpp random_tensor.cpp shape_guess.cpp
                                tensor_files.cpp values.cpp zip.cpp
           USES keelrt keel_base ZLIB::ZLIB)
